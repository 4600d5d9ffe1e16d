import gzip
import hashlib
import struct

import numpy as np
import pytest

from jaxtn import datasets

IMAGES = np.random.default_rng(0).integers(256, size=(3, 28, 28), dtype=np.uint8)
LABELS = np.uint8([7, 0, 4])
CONTENTS = {
    f"{part}-{kind}-ubyte": struct.pack(f">{1 + array.ndim}I", 0x800 + array.ndim, *array.shape) + array.tobytes()
    for part in ("train", "t10k")
    for kind, array in (("images-idx3", IMAGES), ("labels-idx1", LABELS))
}


def write_idx_files(directory, suffix="", pack=bytes):
    for name, content in CONTENTS.items():
        (directory / (name + suffix)).write_bytes(pack(content))
    return directory


@pytest.mark.parametrize(("suffix", "pack"), [("", bytes), (".gz", gzip.compress), (".gz", bytes)])
def test_mnist_reads_and_pools(tmp_path, suffix, pack):
    (x, y), (x_test, _) = datasets.mnist(write_idx_files(tmp_path, suffix, pack), pool=2)
    np.testing.assert_allclose(x, IMAGES.reshape(3, 14, 2, 14, 2).mean((2, 4)) / 255, 1e-6)
    assert y.tolist() == [7, 0, 4]
    assert x_test.dtype == np.float32


@pytest.mark.parametrize(
    "pack", [lambda c: c[:-1], lambda c: gzip.compress(c)[:-9], lambda c: b"<html>", lambda c: b""]
)
def test_error_names_the_corrupted_file(tmp_path, pack):
    with pytest.raises(ValueError, match=r"train-images.*Download it again"):
        datasets.fashion_mnist(write_idx_files(tmp_path, pack=pack))


def test_error_names_the_missing_file(tmp_path):
    with pytest.raises(FileNotFoundError, match="train-images"):
        datasets.mnist(tmp_path)


def test_download_caches_and_verifies_checksums(tmp_path):
    checksums = tuple(hashlib.sha256(content).hexdigest() for content in CONTENTS.values())
    source = datasets.Source("toy", write_idx_files(tmp_path, ".gz", gzip.compress).as_uri() + "/", checksums)
    with pytest.raises(ValueError, match="checksum"):
        datasets.download(source._replace(checksums=checksums[::-1]), tmp_path / "cache")
    directory = datasets.download(source, tmp_path / "cache")
    for path in tmp_path.glob("*.gz"):
        path.unlink()
    assert datasets.mnist(datasets.download(source, tmp_path / "cache"))[0][1].tolist() == [7, 0, 4]
    (directory / "t10k-labels-idx1-ubyte").write_bytes(b"damaged")
    with pytest.raises(OSError, match="Could not download"):
        datasets.download(source, tmp_path / "cache")
