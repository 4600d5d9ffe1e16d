"""Two-site sweeps without epochs, on MNIST and on transformed versions of it."""

import argparse
import sys
from collections.abc import Callable
from typing import Any

import common
import numpy as np
from common import Dataset

import jaxtn


def transform_images(
    data: Dataset, transform: Callable[[np.ndarray], np.ndarray], row_count: int | None = None
) -> Dataset:
    """Keep the first `row_count` training rows, and apply `transform` to the training and the test images."""
    return Dataset(transform(data.x[:row_count]), data.y[:row_count], transform(data.x_test), data.y_test)


def load_reencoded(args: argparse.Namespace) -> Dataset:
    x, y, x_test, y_test = transform_images(common.load_images(args), lambda x: 255 - 255 * x.swapaxes(1, 2))
    return Dataset(x[np.argsort(y)], np.sort(y).astype(str), x_test, y_test.astype(str))


def load_upsampled(args: argparse.Namespace) -> Dataset:
    return transform_images(common.load_images(args, pool=1), lambda x: x.repeat(2, 1).repeat(2, 2), 5000)


def load_padded(args: argparse.Namespace) -> Dataset:
    return transform_images(common.load_images(args), lambda x: np.pad(x, [(0, 0), (3, 3), (0, 0)]), 10_000)


PAPER_MODEL = {"features": jaxtn.Spin(), "loss": jaxtn.Squared(), "max_bond": 20, "sweeps": 3}
CASES: dict[str, tuple[Callable[[argparse.Namespace], Dataset], dict[str, Any]]] = {
    **{f"14x14 MNIST, key {key}": (common.load_images, {"key": key}) for key in range(3)},
    **{f"the paper's model, key {key}": (common.load_images, PAPER_MODEL | {"key": key}) for key in range(3)},
    "the paper's model, Range(0, 4)": (common.load_images, PAPER_MODEL | {"scaling": jaxtn.Range(0, 4)}),
    "transposed, inverted, 0 to 255, string labels, sorted": (load_reencoded, {}),
    "14x14 Fashion-MNIST": (lambda args: common.load_images(args, "fashion-mnist"), {}),
    "28x28 MNIST": (lambda args: common.load_images(args, pool=1), {}),
    "56x56 MNIST, 5,000 images, bond 12": (load_upsampled, {"max_bond": 12}),
    "3 blank rows at each end, 10,000 images, bond 24": (load_padded, {"max_bond": 24}),
}


def main() -> None:
    parser = common.create_parser(__doc__)
    parser.add_argument("--only", default="", help="run the cases whose names contain this text")
    args = parser.parse_args()
    rows = []
    for name, (load_data, settings) in CASES.items():
        if args.only not in name:
            continue
        x, y, x_test, y_test = load_data(args)
        model, _ = jaxtn.fit_classifier(x, y, **{"sweeps": 2} | settings)
        error_rate = common.compute_error_rate(model, x_test, y_test)
        bond_dims = jaxtn.bond_dims(model)
        outer_site_count = 3 * x.shape[2]
        largest_outer_bond = max(bond_dims[:outer_site_count].max(), bond_dims[-outer_site_count:].max())
        row = [name, f"{error_rate:.2%}", str(largest_outer_bond), str(bond_dims.max())]
        print(*row, file=sys.stderr)
        rows.append(row)
    header = ["Data", "Test error", "Largest bond in the outer 3 rows", "Largest bond"]
    print(common.format_markdown_table(header, rows))


if __name__ == "__main__":
    main()
