"""Parsing of dates and clock readings that are written as text. No result depends on the locale."""

from __future__ import annotations

import datetime
import re
from collections.abc import Iterable

SECONDS_PER_DAY = 86_400
EPOCH = datetime.datetime(1970, 1, 1)

_ORDER_NAMES = {"dmy": "day-first", "mdy": "month-first", "ymd": "year-first"}
_MONTH_NAMES = "january february march april may june july august september october november december"
_MONTHS = {name[:length]: month for month, name in enumerate(_MONTH_NAMES.split(), 1) for length in (3, 4, None)}
_FIRST_TWO_DIGIT_YEAR = 1969
"""A two-digit year is in the century that starts here, as in POSIX."""

_MONTH = "|".join(_MONTHS)
_YEAR = r"(?:1[89]|2[01])\d\d"
_FIELD = rf"(\d{{4}}|\d\d?|{_MONTH})(?:st|nd|rd|th)?"
_SEPARATOR = r"([-/.]|[.,]? +|(?<=\d)(?=[a-z])|(?<=[a-z])(?=\d))"
_ISO_DATE = re.compile(r"\d{4}-\d\d-\d\d")
_DATE = re.compile(
    rf"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? +)?{_FIELD}{_SEPARATOR}{_FIELD}{_SEPARATOR}{_FIELD}"
    r"(?:(?:t|,? +(?:at )?)(\d\d?:[\d:.]+(?: ?[ap]m)?) ?(?:z|utc|gmt)?(?:([+-])(\d\d):?(\d\d)?)?)?"
)
_MONTH_PATTERNS = (
    re.compile(rf"(?P<year>{_YEAR})[-/ ](?P<month>\d\d?|{_MONTH})"),
    re.compile(rf"(?P<month>\d\d?|{_MONTH})(?:[-/]|,? )(?P<year>{_YEAR})"),
    re.compile(rf"(?P<year>{_YEAR})[- ]?q(?P<quarter>[1-4])"),
    re.compile(rf"q(?P<quarter>[1-4])[-/ ](?P<year>{_YEAR})"),
)
_INCOMPLETE_DATE = re.compile(rf"(?:{_MONTH})[-/ ]'?\d\d?|\d\d?[-/ ](?:{_MONTH})")
_FOREIGN_DATE = re.compile(rf"\d\d?\.?[- ](?:de )?[^\W\d]{{3,10}}\.?[- ](?:de )?{_YEAR}|{_YEAR}年\d\d?月\d\d?日")
_CLOCK = re.compile(r"(?:(-?\d+) days?,? \+?)?(\d+):([0-5]\d)(?::([0-5]\d(?:\.\d+)?))?(?: ?([ap])m)?", re.IGNORECASE)


def parse_clock(text: str) -> float | None:
    """The seconds of text such as "14:30", "2:30:15 PM" or "3 days 02:00:00", or None for other text."""
    match = _CLOCK.fullmatch(text)
    if not match:
        return None
    days, hours, minutes, seconds = (float(group or 0) for group in match.groups()[:4])
    if match[5]:
        hours = hours % 12 + 12 * (match[5].lower() == "p")
    return days * SECONDS_PER_DAY + 3600 * hours + 60 * minutes + seconds


def _compute_seconds(year: str, month: str, day: str) -> float | None:
    """The seconds from 1970 to a date, or None if the fields are no valid date."""
    if not year.isdecimal() or len(year) == 1:
        return None
    full_year = int(year)
    if len(year) == 2:
        full_year = _FIRST_TWO_DIGIT_YEAR + (full_year - _FIRST_TWO_DIGIT_YEAR) % 100
    try:
        return (datetime.datetime(full_year, _MONTHS.get(month) or int(month), int(day)) - EPOCH).total_seconds()
    except ValueError:
        return None


def _parse_month(text: str) -> float | None:
    """The start of a month or a quarter."""
    for pattern in _MONTH_PATTERNS:
        if match := pattern.fullmatch(text):
            fields = match.groupdict()
            month = fields.get("month") or str(3 * int(fields["quarter"]) - 2)
            return _compute_seconds(fields["year"], month, "1")
    return None


def _get_explicit_order(match: re.Match[str]) -> str | None:
    """The order of the fields, if a leading four-digit year or the name of a month determines it."""
    if len(match[1]) == 4 and match[1].isdecimal():
        return "ymd"
    if match[1] in _MONTHS:
        return "mdy"
    return "dmy" if match[3] in _MONTHS else None


def parse_date(text: str, order: str | None) -> float | None:
    """Stripped text as seconds since 1970 in UTC, or None if it is no date.

    `order` is "dmy", "mdy" or "ymd". It applies only to text that does not determine its own order.
    """
    if _ISO_DATE.match(text):
        try:
            value = datetime.datetime.fromisoformat(text)
            return (value if value.tzinfo else value.replace(tzinfo=datetime.UTC)).timestamp()
        except ValueError:
            pass  # The general pattern also reads "2:30 PM" and "UTC".
    match = _DATE.fullmatch(text.lower())
    if not match:
        return _parse_month(text.lower())
    is_version_number = match[2] == "." and len(match[0]) < len("01.02.03") and not match[3].isalpha()
    order = _get_explicit_order(match) or order
    if order is None or is_version_number:
        return None
    fields = dict(zip(order, match.group(1, 3, 5), strict=True))
    date_seconds = _compute_seconds(fields["y"], fields["m"], fields["d"])
    clock_seconds = parse_clock(match[6] or "0:00")
    if date_seconds is None or clock_seconds is None:
        return None
    offset = 3600 * int(match[8] or 0) + 60 * int(match[9] or 0)
    return date_seconds + clock_seconds + (offset if match[7] == "-" else -offset)


def is_date(text: str) -> bool:
    """Whether stripped text is a date in some order, or in a form that `parse_date` rejects, such as "Mar-21"."""
    if _DATE.fullmatch(text.lower()) or _ISO_DATE.match(text):
        return any(parse_date(text, order) is not None for order in _ORDER_NAMES)
    text = text.lower()
    return _parse_month(text) is not None or bool(_INCOMPLETE_DATE.fullmatch(text) or _FOREIGN_DATE.fullmatch(text))


def infer_date_order(texts: Iterable[str], description: str) -> str | None:
    """The only order of the fields in which all dates among stripped `texts` are valid. None if none needs one.

    Raises:
        ValueError: Several orders are valid, or none is. The message starts with `description`.
    """
    orders = list(_ORDER_NAMES)
    example = None
    for text in texts:
        match = None if _ISO_DATE.match(text) else _DATE.fullmatch(text.lower())
        if not match or _get_explicit_order(match):
            continue
        valid_orders = [order for order in orders if parse_date(text, order) is not None]
        if valid_orders:
            orders = valid_orders
            example = text
        elif is_date(text):
            raise ValueError(
                f"{description} mixes date orders: {example!r} and {text!r}. Write all dates as YYYY-MM-DD."
            )
    if example and len(orders) > 1:
        raise ValueError(
            f"{description} holds ambiguous dates such as {example!r}, which can be "
            f"{' or '.join(_ORDER_NAMES[order] for order in orders)}. Convert them to dates, or write YYYY-MM-DD."
        )
    return orders[0] if example else None


def format_date(value: datetime.date, example: str, order: str | None) -> str:
    """A date as text: with the order and the separators of `example` if that has only digits, or else as in ISO."""
    match = _DATE.fullmatch(example.lower())
    order = match and (_get_explicit_order(match) or order)
    if not match or not order or match[1] in _MONTHS or match[3] in _MONTHS:
        return str(value)
    fields = {"y": f"{value.year:04d}", "m": f"{value.month:02d}", "d": f"{value.day:02d}"}
    if len(match[1 + 2 * order.index("y")]) == 2:
        fields["y"] = fields["y"][2:]
    text = match[2].join(fields[letter] for letter in order)
    return f"{text} {value:%H:%M:%S}" if isinstance(value, datetime.datetime) else text
