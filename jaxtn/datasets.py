"""MNIST and Fashion-MNIST, from a directory of IDX files or from a download that is cached and checksummed."""

from __future__ import annotations

import gzip
import hashlib
import math
import os
import struct
import urllib.request
import zlib
from pathlib import Path
from typing import NamedTuple

import numpy as np

from jaxtn.data import layouts
from jaxtn.runtime.paths import PathLike, atomic_write

Split = tuple[np.ndarray, np.ndarray]

_FILE_NAMES = ("train-images-idx3-ubyte", "train-labels-idx1-ubyte", "t10k-images-idx3-ubyte", "t10k-labels-idx1-ubyte")
_MAX_FILE_BYTES = 2**30
"""The limit on a decompressed file, so that a corrupt one cannot exhaust the memory."""
_DOWNLOAD_TIMEOUT_SECONDS = 30
_GZIP_MAGIC = b"\x1f\x8b"
_IDX_UINT8_MAGIC = b"\0\0\x08"


class Source(NamedTuple):
    """The location of a data set's four gzipped IDX files.

    Attributes:
        name: The name of its directory in the cache.
        url: The prefix of the files' URLs.
        checksums: The SHA-256 of each decompressed file: training images and labels, then test images and labels.
    """

    name: str
    url: str
    checksums: tuple[str, ...]


MNIST = Source(
    "mnist",
    "https://storage.googleapis.com/cvdf-datasets/mnist/",
    (
        "ba891046e6505d7aadcbbe25680a0738ad16aec93bde7f9b65e87a2fc25776db",
        "65a50cbbf4e906d70832878ad85ccda5333a97f0f4c3dd2ef09a8a9eef7101c5",
        "0fa7898d509279e482958e8ce81c8e77db3f2f8254e26661ceb7762c4d494ce7",
        "ff7bcfd416de33731a308c3f266cc351222c34898ecbeaf847f06e48f7ec33f2",
    ),
)
FASHION_MNIST = Source(
    "fashion-mnist",
    "https://raw.githubusercontent.com/zalandoresearch/fashion-mnist/master/data/fashion/",
    (
        "c59f468a2f672dc815687fe0f83887768d799fd8a3f3276145d20f83aa44d888",
        "bad3541b69d912435c50bb6ba87bec294ff4f6a2e1246121d8633921760443d9",
        "5b4141f0afbad91edebe8549f8fcffe087ea10ca49f1dbef5c9a5cd8815ce37b",
        "0402a96d92fd2663957122ceb108a494c5af83dab82d92729df917d7dec38c34",
    ),
)


def _read_decompressed(path: Path) -> bytes:
    with path.open("rb") as file:
        is_gzipped = file.peek(2).startswith(_GZIP_MAGIC)  # Browsers decompress a download and keep its name.
        stream = gzip.GzipFile(fileobj=file) if is_gzipped else file
        try:
            content = stream.read(_MAX_FILE_BYTES + 1)
        except (EOFError, zlib.error, gzip.BadGzipFile) as error:
            raise ValueError(f"{path} is damaged ({error}). Download it again.") from error
    if len(content) > _MAX_FILE_BYTES:
        raise ValueError(f"{path} holds more than {_MAX_FILE_BYTES:,} bytes, the limit for an IDX file.")
    return content


def read_idx(path: PathLike) -> np.ndarray:
    """Read an IDX file of unsigned bytes.

    Args:
        path: The file, gzipped or not, of up to 1 GiB when decompressed.

    Returns:
        A read-only uint8 array, with the shape in the file's header.
    """
    content = _read_decompressed(Path(path))
    # The header has 3 magic bytes, 1 byte for the number of axes, and 4 bytes for the size of each axis.
    axis_count = content[3] if len(content) >= 4 else 0
    header_size = 4 + 4 * axis_count
    if not content.startswith(_IDX_UINT8_MAGIC) or len(content) < header_size:
        raise ValueError(f"{path} is not an IDX file of bytes: it starts with {content[:16]!r}. Download it again.")
    shape = struct.unpack(f">{axis_count}I", content[4:header_size])
    data_size = len(content) - header_size
    if data_size != math.prod(shape):
        raise ValueError(f"{path} is damaged: shape {shape}, but {data_size:,} bytes. Download it again.")
    return np.frombuffer(content, np.uint8, offset=header_size).reshape(shape)


def _find_file(directory: Path, name: str) -> Path:
    for stem in (name, name.replace("-idx", ".idx")):
        for suffix in ("", ".gz"):
            path = directory / f"{stem}{suffix}"
            if path.is_file():
                return path
    raise FileNotFoundError(f"{directory} holds neither {name} nor {name}.gz. Pass the four IDX files' directory.")


def _get_default_cache() -> Path:
    cache_home = os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache"
    return Path(cache_home, "jaxtn")


def _compute_checksum(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def download(source: Source, cache: PathLike | None = None) -> Path:
    """Download the files of a data set that are absent from the cache or fail their checksum.

    Args:
        source: `MNIST`, `FASHION_MNIST` or another `Source`.
        cache: The cache directory. By default `$XDG_CACHE_HOME/jaxtn`, or else `~/.cache/jaxtn`.

    Returns:
        The directory that holds the decompressed files.
    """
    directory = Path(cache or _get_default_cache(), source.name)
    directory.mkdir(parents=True, exist_ok=True)
    for name, checksum in zip(_FILE_NAMES, source.checksums, strict=True):
        path = directory / name
        if path.is_file() and _compute_checksum(path.read_bytes()) == checksum:
            continue
        url = f"{source.url}{name}.gz"
        try:
            with urllib.request.urlopen(url, timeout=_DOWNLOAD_TIMEOUT_SECONDS) as response:
                content = gzip.GzipFile(fileobj=response).read(_MAX_FILE_BYTES)
        except (OSError, EOFError, zlib.error) as error:
            raise OSError(f"Could not download {url} ({error}). Pass a directory that holds the IDX files.") from error
        if _compute_checksum(content) != checksum:
            raise ValueError(f"{url} fails its checksum. Try again, or pass a directory that holds the IDX files.")
        with atomic_write(path) as file:
            file.write(content)
    return directory


def _load_split(directory: Path, names: tuple[str, ...], pool: int) -> Split:
    images_name, labels_name = names
    images = read_idx(_find_file(directory, images_name))
    labels = read_idx(_find_file(directory, labels_name))
    if images.ndim != 3 or labels.shape != images.shape[:1]:
        raise ValueError(f"In {directory}, {names} do not match: their shapes are {images.shape} and {labels.shape}.")
    return layouts.pool(images, pool) / 255, labels.astype(np.int32)


def _load_dataset(source: Source, directory: PathLike | None, pool: int) -> tuple[Split, Split]:
    if directory is None:
        directory = download(source)
    directory = Path(directory).expanduser()
    train = _load_split(directory, _FILE_NAMES[:2], pool)
    test = _load_split(directory, _FILE_NAMES[2:], pool)
    return train, test


def mnist(folder: PathLike | None = None, *, pool: int = 1) -> tuple[Split, Split]:
    """Load MNIST (LeCun, Cortes and Burges).

    Args:
        folder: The directory of the four IDX files, gzipped or not. Without it they are downloaded, once.
        pool: The side of the squares of pixels that are averaged: 2 gives the paper's 14x14.

    Returns:
        `(x, y), (x_test, y_test)`: float32 images `(n, height, width)` from 0 to 1, and int32 labels `(n,)`.
    """
    return _load_dataset(MNIST, folder, pool)


def fashion_mnist(folder: PathLike | None = None, *, pool: int = 1) -> tuple[Split, Split]:
    """Load Fashion-MNIST (Xiao, Rasul and Vollgraf).

    Args:
        folder: As for `mnist`.
        pool: As for `mnist`.

    Returns:
        `(x, y), (x_test, y_test)`, in the same form as from `mnist`.
    """
    return _load_dataset(FASHION_MNIST, folder, pool)
