"""Helpers of all experiments: command-line arguments, data loading, the output directory, and result tables."""

import argparse
import os
from pathlib import Path
from typing import NamedTuple

import numpy as np

import jaxtn

TableRow = list[str]

VALIDATION_ROW_COUNT = 10_000
IMAGE_LOADERS = {"mnist": jaxtn.datasets.mnist, "fashion-mnist": jaxtn.datasets.fashion_mnist}


class Dataset(NamedTuple):
    x: np.ndarray
    y: np.ndarray
    x_test: np.ndarray
    y_test: np.ndarray


def create_parser(description: str | None) -> argparse.ArgumentParser:
    """A parser with `--data` and `--out`."""
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument(
        "--data",
        type=Path,
        default=os.environ.get("JAXTN_DATA"),
        help="a directory that holds mnist/ and the other data sets (default: $JAXTN_DATA, or a download)",
    )
    parser.add_argument("--out", type=Path, default=Path("results"), help="the output directory (default: results/)")
    return parser


def load_images(args: argparse.Namespace, name: str = "mnist", pool: int = 2) -> Dataset:
    """Load `mnist` or `fashion-mnist` from `--data`, or else from a download."""
    is_local = args.data and (args.data / name).is_dir()
    directory = args.data / name if is_local else None
    train, test = IMAGE_LOADERS[name](directory, pool=pool)
    return Dataset(*train, *test)


def split_validation(data: Dataset) -> Dataset:
    """Replace the test set by the last training rows."""
    boundary = len(data.x) - VALIDATION_ROW_COUNT
    return Dataset(data.x[:boundary], data.y[:boundary], data.x[boundary:], data.y[boundary:])


def prepare_output_path(args: argparse.Namespace, name: str) -> Path:
    """Create the output directory, and return the path of `name` in it."""
    args.out.mkdir(parents=True, exist_ok=True)
    return args.out / name


def compute_error_rate(model: jaxtn.Model, x: np.ndarray, y: np.ndarray) -> float:
    return float(np.mean(jaxtn.predict(model, x) != y))


def format_markdown_table(header: TableRow, rows: list[TableRow]) -> str:
    separator = ["---"] * len(header)
    return "".join(f"| {' | '.join(row)} |\n" for row in [header, separator, *rows])
