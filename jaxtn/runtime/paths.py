"""Local paths, and atomic writes to them."""

from __future__ import annotations

import contextlib
import os
import re
import secrets
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

PathLike = str | os.PathLike[str]

_URL = re.compile(r"[A-Za-z][A-Za-z0-9+.-]+:/")
"""One slash, because `Path` collapses the two of a URL. A Windows drive has only one letter."""


def resolve_path(path: PathLike, name: str = "path") -> Path:
    """`path` with `~` expanded. `name` is the argument's name in errors."""
    if not isinstance(path, str | os.PathLike):
        raise ValueError(f"{name} must be a file's path, not a {type(path).__name__}.")
    if _URL.match(os.fspath(path)):
        raise ValueError(
            f"{name} is the URL {os.fspath(path)!r}, but must be a local path. Mount it, or copy the file."
        )
    return Path(path).expanduser()


def get_temporary_path(target: Path) -> Path:
    """An unused name in the directory of `target`."""
    return target.with_name(f".{target.name[:48]}.{secrets.token_hex(4)}.tmp")


@contextlib.contextmanager
def atomic_write(path: PathLike) -> Iterator[BinaryIO]:
    """A file that replaces `path` only once it is complete and on disk."""
    target = Path(os.path.realpath(resolve_path(path)))
    if not target.parent.is_dir():
        raise FileNotFoundError(f"Cannot write {path}: its directory does not exist. Create it first.")
    temporary_path = get_temporary_path(target)
    try:
        with temporary_path.open("xb") as file:
            with contextlib.suppress(OSError):  # There is no earlier file, or the file system has no modes.
                temporary_path.chmod(target.stat().st_mode)
            yield file
            file.flush()
            os.fsync(file.fileno())
        temporary_path.replace(target)
    finally:
        temporary_path.unlink(missing_ok=True)
