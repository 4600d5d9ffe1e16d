"""Data that comes as a re-iterable source of batches, such as a Grain or PyTorch loader."""

from __future__ import annotations

import collections
import dataclasses
import math
from collections.abc import Iterable, Iterator, Mapping

import numpy as np

from jaxtn.core.batch import Batch
from jaxtn.core.model import Model
from jaxtn.data.frames import is_named_table
from jaxtn.data.layouts import Layout, Series
from jaxtn.data.series import pad_series
from jaxtn.data.tables import Column
from jaxtn.inference.inputs import UserData
from jaxtn.training.loaders import MISSING_Y_MESSAGE, BatchSource, count_axes

_WINDOW_VALUES = 16_000_000
"""The values of x that are held at once, to be shuffled."""
_MAX_LENGTH = 2**40
"""A source that reports a greater length repeats without end."""
_MAX_UNSIZED_BATCHES = 200_000
_MAX_UNSIZED_ROWS = 20_000_000
"""A source that passes either limit, and also its own length if it has one, is taken to be endless."""
_MAX_TARGET_DRIFT = 0.2
"""The Kolmogorov distance between the targets of the first window and of all rows, beyond sampling error."""


def _get_length(source: UserData) -> int:
    """The number of batches that a source reports, or 0."""
    try:
        return len(source)
    except TypeError:  # A PyTorch loader over an iterable has `__len__`, but no length.
        return 0
    except OverflowError:
        return _MAX_LENGTH + 1


def _is_iterable(source: object) -> bool:
    return isinstance(source, Iterable) or hasattr(source, "__getitem__")


def holds_batches(x: UserData) -> bool:
    """Whether an `x` without `y` is a source of batches. In a list, each is a tuple or a dictionary of arrays."""
    if not isinstance(x, list | tuple):
        return not (is_named_table(x) or hasattr(x, "shape") or hasattr(x, "__array__")) and _is_iterable(x)
    first_item = x[0] if x else None
    if isinstance(first_item, Mapping):
        return any(map(count_axes, first_item.values()))
    return isinstance(first_item, tuple) and bool(first_item) and count_axes(first_item[0]) >= 2


def concatenate_batches(batches: list[Batch], *, pads_series: bool = False) -> Batch:
    """One batch. With `pads_series`, shorter series are padded with NaN."""
    shapes = {batch.x.shape[1:] for batch in batches}
    if len(shapes) == 1:
        return Batch(*map(np.concatenate, zip(*batches, strict=True)))
    if not pads_series or len({shape[1:] for shape in shapes}) > 1:
        raise ValueError(
            f"The samples in the batches of x differ in shape: {sorted(shapes)[:4]}. Give them one shape, or for a "
            "classifier or regressor of series (length, channels), pass layout=jaxtn.Series()."
        )
    inputs, targets, weights = zip(*batches, strict=True)
    return Batch(pad_series([row for x in inputs for row in x]), np.concatenate(targets), np.concatenate(weights))


def iterate_windows(source: BatchSource) -> Iterator[Batch]:
    """One pass over the source, in windows of bounded size."""
    batches: list[Batch] = []
    value_count = 0
    row_count = 0
    length = _get_length(source.batches)
    pads_series = source.series_layout is not None
    for index, batch in enumerate(source):
        batches.append(batch)
        row_count += len(batch.x)
        value_count += batch.x.size
        if index >= length and (index >= _MAX_UNSIZED_BATCHES or row_count > _MAX_UNSIZED_ROWS):
            raise ValueError(
                f"x has not ended after {index:,} batches of {row_count:,} rows in all, so it seems to repeat without "
                "end. Let it make one pass, and set epochs. If it is that long, give it a __len__ in batches."
            )
        if value_count >= _WINDOW_VALUES:
            yield concatenate_batches(batches, pads_series=pads_series)
            batches = []
            value_count = 0
    if value_count:
        yield concatenate_batches(batches, pads_series=pads_series)


def hash_rows(x: np.ndarray) -> np.ndarray:
    """`(n,)`: a 64-bit hash of each row's values."""
    values = np.nan_to_num(x.reshape(len(x), math.prod(x.shape[1:])).astype(np.float64), nan=np.pi)
    bits = values.view(np.uint64)
    multipliers = np.random.default_rng(0).integers(2**63, size=values.shape[1], dtype=np.uint64) * 2 + 1
    return (bits ^ (bits >> 32)) @ multipliers


@dataclasses.dataclass(frozen=True)
class Stream:
    """A source of batches, and what a first pass found in it.

    Attributes:
        source: The batches.
        sample: A uniform sample of their rows.
        y: Every row's target.
        weights: Every row's weight.
        first_window_size: The number of rows in the first window.
        held_out_hashes: The hash of each row that training skips.
    """

    source: BatchSource
    sample: Batch
    y: np.ndarray
    weights: np.ndarray
    first_window_size: int
    held_out_hashes: np.ndarray = dataclasses.field(default_factory=lambda: np.zeros(0, np.uint64))

    @property
    def has_targets(self) -> bool:
        return self.source.has_targets

    @property
    def columns(self) -> tuple[Column, ...]:
        """The columns of x, if its batches are dictionaries or frames."""
        return tuple(map(Column, self.source.column_names))

    def with_sample_shape(self, layout: Layout, shape: tuple[int, ...]) -> Stream:
        """This stream, with its series converted to the model's sample `shape` on every later pass."""
        if self.source.series_layout is None or not isinstance(layout, Series):
            return self
        source = dataclasses.replace(self.source, series_layout=layout, series_length=shape[0])
        return dataclasses.replace(self, source=source)

    @classmethod
    def scan(
        cls,
        source: UserData,
        sample_size: int,
        rng: np.random.Generator,
        *,
        requires_y: bool,
        layout: Layout | None = None,
        warm_start: Model | None = None,
    ) -> Stream:
        """Make the first pass, with reservoir sampling."""
        if isinstance(source, Iterator):
            raise ValueError("x can be read only once, but each epoch needs a pass. Pass a loader or a list.")
        if isinstance(source, Mapping) or hasattr(source, "shape") or not _is_iterable(source):
            raise ValueError(MISSING_Y_MESSAGE)
        if _get_length(source) > _MAX_LENGTH:
            raise ValueError("x repeats without end. Let it make one pass, and set epochs.")
        source = BatchSource.from_loader(source, layout, warm_start, requires_y=requires_y)
        pads_series = source.series_layout is not None

        reservoir: list[Batch] = []
        reservoir_keys = np.zeros(0)
        targets = []
        weights = []
        for window in iterate_windows(source):
            targets.append(window.y)
            weights.append(window.weights)
            reservoir_keys = np.append(reservoir_keys, rng.random(len(window.x)) + (window.weights == 0))
            reservoir_indices = np.argsort(reservoir_keys)[:sample_size]
            reservoir = [concatenate_batches([*reservoir, window], pads_series=pads_series).take(reservoir_indices)]
            reservoir_keys = reservoir_keys[reservoir_indices]
        if not reservoir:
            raise ValueError("x has no rows. Pass at least two samples.")
        return cls(source, reservoir[0], np.concatenate(targets), np.concatenate(weights), len(targets[0]))

    def read_if_small(self) -> Batch | None:
        """All rows, if they fit into one window and every pass gives the same ones. Shuffled ones are sorted."""
        if self.first_window_size < len(self.y):
            return None
        passes = [next(iterate_windows(self.source), None) for _ in range(2)]
        if passes[0] is None or passes[1] is None:
            return None
        first_hashes = hash_rows(passes[0].x)
        second_hashes = hash_rows(passes[1].x)
        if np.array_equal(first_hashes, second_hashes):
            return passes[0]
        if not np.array_equal(np.sort(first_hashes), np.sort(second_hashes)):
            return None
        first_targets = np.unique(passes[0].y.reshape(len(first_hashes), -1)[:, 0], return_inverse=True)[1]
        return passes[0].take(np.lexsort([passes[0].weights, first_targets, first_hashes]))

    def hold_out_rows(self, x: np.ndarray) -> Stream:
        """This stream, of which training skips the rows `x`. They are found by value, since the order may change."""
        return dataclasses.replace(self, held_out_hashes=hash_rows(x))

    def iterate_training_windows(self) -> Iterator[Batch]:
        """One pass without the held-out rows. Of equal rows, only as many are skipped as were held out."""
        remaining = collections.Counter(self.held_out_hashes.tolist())
        for window in iterate_windows(self.source):
            if not remaining.total():
                yield window
                continue
            hashes = hash_rows(window.x)
            is_kept = np.ones(len(hashes), bool)
            for index in np.flatnonzero(np.isin(hashes, np.array(list(+remaining), np.uint64))):
                if remaining[int(hashes[index])]:
                    remaining[int(hashes[index])] -= 1
                    is_kept[index] = False
            yield window.take(is_kept)

    def require_shuffled(self, y: np.ndarray) -> None:
        """Refuse a source that is sorted by its targets `y` over more rows than are shuffled at once."""
        _, ranks = np.unique(y.reshape(len(y), -1)[:, 0], return_inverse=True)
        overall = np.bincount(ranks) / len(ranks)
        first_window = np.bincount(ranks[: self.first_window_size], minlength=len(overall)) / self.first_window_size
        if np.abs(np.cumsum(first_window - overall)).max() > _MAX_TARGET_DRIFT + 2 / np.sqrt(self.first_window_size):
            raise ValueError("The batches of x are sorted by y, so the fit would forget the first ones. Shuffle them.")
