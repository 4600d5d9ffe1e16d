"""A comparison of the four networks: error, parameters and time. With --validation, the test set is not used."""

import argparse
import time
from typing import Any

import common
from common import Dataset, TableRow

import jaxtn
from jaxtn import MERA, MPS, PEPS, TTN

NETWORKS = {"MPS": MPS, "TTN": TTN, "MERA": MERA, "PEPS": PEPS}


def fit_and_describe(title: str, data: Dataset, **settings: Any) -> tuple[jaxtn.Model, TableRow]:
    start_time = time.perf_counter()
    model, history = jaxtn.fit_classifier(data.x, data.y, **settings)
    seconds = time.perf_counter() - start_time
    row = [
        title,
        type(model.network).__name__,
        str(model.network.padded_bond_dim),
        f"{history.count('epoch')} + {history.count('sweep')}",
        f"{history.loss[-1]:.4f}",
        f"{common.compute_error_rate(model, data.x_test, data.y_test):.2%}",
        f"{model.network.parameter_count():,}",
        f"{seconds:.0f} s",
    ]
    return model, row


def load_data(args: argparse.Namespace, name: str = "mnist", pool: int = 2) -> Dataset:
    data = common.load_images(args, name, pool)
    return common.split_validation(data) if args.validation else data


def run_mnist(args: argparse.Namespace) -> list[TableRow]:
    data = load_data(args)
    title = "14x14 MNIST"
    tree, tree_row = fit_and_describe(title, data, network=TTN, epochs=30)
    mera, mera_row = fit_and_describe(title, data, network=MERA, warm_start=tree, epochs=4)
    initial_gates = MERA().convert_from(tree.network).gates[0]
    gate_changes = abs(mera.network.gates[0] - initial_gates).max((1, 2))
    print(f"A disentangler's largest entry has moved by {gate_changes.mean():.2f} on average.")
    _, chain_row = fit_and_describe(title, data, epochs=15)
    return [chain_row, tree_row, mera_row]


def run_peps(args: argparse.Namespace) -> list[TableRow]:
    _, row = fit_and_describe("14x14 MNIST", load_data(args), network=PEPS, epochs=25)
    return [row]


def run_cropped(args: argparse.Namespace) -> list[TableRow]:
    x, y, x_test, y_test = load_data(args, pool=1)
    data = Dataset(x[:10_000, 3:26, 5:24], y[:10_000], x_test[:, 3:26, 5:24], y_test)
    rows = []
    for name in args.networks:
        _, row = fit_and_describe("10,000 digits of 23x19, defaults", data, network=NETWORKS[name])
        rows.append(row)
    return rows


def run_fashion(args: argparse.Namespace) -> list[TableRow]:
    data = load_data(args, "fashion-mnist", pool=1)
    settings = {"features": jaxtn.Root(3), "energy": 1.5, "loss": jaxtn.CrossEntropy(0.05), "epochs": 22}
    _, row = fit_and_describe("28x28 Fashion-MNIST", data, network=TTN, **settings)
    return [row]


PARTS = {"mnist": run_mnist, "peps": run_peps, "cropped": run_cropped, "fashion": run_fashion}


def main() -> None:
    parser = common.create_parser(__doc__)
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=list(PARTS))
    parser.add_argument("--networks", nargs="+", choices=NETWORKS, default=list(NETWORKS), help="for the cropped part")
    parser.add_argument("--validation", action="store_true")
    args = parser.parse_args()
    header = ["Data", "Network", "Bond", "Epochs + sweeps", "Training loss", "Error", "Parameters", "Time"]
    rows = [row for name in args.parts for row in PARTS[name](args)]
    print(common.format_markdown_table(header, rows))


if __name__ == "__main__":
    main()
