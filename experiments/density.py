"""Born machines: likelihoods on public data, and figures of their samples and imputations."""

import argparse
import itertools
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import common
import jax
import numpy as np
from common import TableRow
from matplotlib.figure import Figure
from sklearn.impute import KNNImputer

import jaxtn

KEY = jax.random.key(0)
HOURS = np.arange(24)
GAP_LENGTH = 7


def fit_and_describe(x: np.ndarray, **settings: Any) -> tuple[jaxtn.Model, TableRow]:
    """Fit a density. Return it, and the table cells for its network, bond and time."""
    start_time = time.perf_counter()
    model, _ = jaxtn.fit_density(x, **settings)
    network_name = type(model.network).__name__
    largest_bond = jaxtn.bond_dims(model).max()
    seconds = time.perf_counter() - start_time
    return model, [network_name, str(largest_bond), f"{seconds:.0f} s"]


def save_image_grid(args: argparse.Namespace, name: str, images_by_title: dict[str, np.ndarray]) -> None:
    figure = Figure((7, 0.8 * len(images_by_title)), layout="constrained")
    panels = figure.subplots(len(images_by_title), squeeze=False)[:, 0]
    for axes, (title, images) in zip(panels, images_by_title.items(), strict=True):
        padded = np.pad(np.float32(images), [(0, 0), (1, 1), (1, 1)], constant_values=0.15)
        axes.imshow(np.nan_to_num(np.hstack(padded), nan=0.35), cmap="Greys", vmin=0, vmax=1)
        axes.set(xticks=[], yticks=[])
        axes.set_ylabel(title, rotation=0, ha="right", va="center")
    figure.savefig(common.prepare_output_path(args, f"{name}.png"), dpi=100)


def run_bars_and_stripes(args: argparse.Namespace) -> list[TableRow]:
    patterns = np.array(list(itertools.product([0, 1], repeat=4)))
    stripes = patterns[:, :, None].repeat(4, 2)
    bars = stripes.swapaxes(1, 2)
    x = np.unique(np.concatenate([stripes, bars]), axis=0)
    model, cells = fit_and_describe(x, max_bond=16, holdout=0)
    save_image_grid(args, "bars", {"data": x[1::2][:14], "samples": jaxtn.sample(KEY, model, 14)})
    return [["4x4 bars and stripes (-ln 30 = -3.401)", f"{jaxtn.log_prob(model, x).mean():.3f}", *cells]]


def evaluate_binary_table(directory: Path, name: str, *, shuffle: bool = False, **settings: Any) -> TableRow:
    """The test log-likelihood of one fit, which uses the validation file if there is one."""

    def load_split(split: str) -> np.ndarray:
        x = np.loadtxt(directory / f"density/{name}.{split}.data.gz", delimiter=",")
        return x[:, np.random.default_rng(0).permutation(x.shape[1])] if shuffle else x

    x = load_split("train")
    x_validation = load_split("valid") if (directory / f"density/{name}.valid.data.gz").exists() else None
    x_test = load_split("test")
    model, cells = fit_and_describe(x, validation=x_validation, **settings)
    title = f"{name}, columns shuffled" if shuffle else name
    return [title, f"{jaxtn.log_prob(model, x_test).mean():.3f}", *cells]


def run_nltcs(args: argparse.Namespace) -> list[TableRow]:
    return [evaluate_binary_table(args.data, "nltcs", shuffle=shuffle) for shuffle in (False, True)]


def run_mnist(args: argparse.Namespace) -> list[TableRow]:
    data = common.load_images(args, pool=1)
    x = data.x > 0.5
    x_test = data.x_test > 0.5
    model, cells = fit_and_describe(x, max_bond=(8, 16, 16, 16, 16, 32), sweeps=8)
    top_halves = np.where(np.arange(28)[:, None] < 14, x_test[:10], np.nan)
    images_by_title = {
        "samples": jaxtn.sample(KEY, model, 10),
        "top halves": top_halves,
        "completed": jaxtn.sample(KEY, model, 1, given=top_halves)[0],
        "originals": x_test[:10],
    }
    save_image_grid(args, "digits", images_by_title)
    return [["28x28 MNIST, pixels above one half", f"{jaxtn.log_prob(model, x_test).mean():.1f}", *cells]]


def plot_imputations(expected: np.ndarray, imputed: np.ndarray, std: np.ndarray, is_missing: np.ndarray) -> Figure:
    """The first three series of arrays `(n, hour)`."""
    figure = Figure((8, 2.4), layout="constrained")
    for index, axes in enumerate(figure.subplots(1, 3, sharey=True)):
        lower = imputed[index] - 2 * std[index]
        upper = imputed[index] + 2 * std[index]
        axes.fill_between(HOURS, lower, upper, alpha=0.25, label="±2 sd")
        axes.plot(np.where(is_missing[index], imputed[index], np.nan), "o-", markersize=3, label="filled in")
        axes.plot(expected[index], "k", linewidth=1, label="true")
        axes.set(xlabel="hour", ylabel="demand" if index == 0 else "")
    axes.legend(fontsize=8)
    return figure


def run_gap_imputation(args: argparse.Namespace) -> list[TableRow]:
    x = np.loadtxt(args.data / "timeseries/ItalyPowerDemand_TRAIN.tsv")[:, 1:]
    x_test = np.loadtxt(args.data / "timeseries/ItalyPowerDemand_TEST.tsv")[:, 1:]
    gap_starts = np.random.default_rng(0).integers(len(HOURS) - GAP_LENGTH + 1, size=(len(x_test), 1))
    is_missing = (gap_starts <= HOURS) & (gap_starts + GAP_LENGTH > HOURS)
    x_masked = np.where(is_missing, np.nan, x_test)

    model, cells = fit_and_describe(x, layout=jaxtn.Series())
    imputed, std = jaxtn.impute(model, x_masked, uncertainty=True)
    knn_imputed = KNNImputer().fit(x).transform(x_masked)
    interpolated = np.array(
        [np.interp(HOURS, HOURS[~mask], series[~mask]) for series, mask in zip(x_test, is_missing, strict=True)]
    )
    errors = [np.abs(estimate - x_test)[is_missing].mean() for estimate in (imputed, knn_imputed, interpolated)]
    is_covered = np.abs(imputed - x_test) < 2 * std
    print("Mean absolute error: jaxtn {:.3f}, KNNImputer {:.3f}, linear interpolation {:.3f}".format(*errors))
    print(f"Within two standard deviations: {is_covered[is_missing].mean():.0%}")

    figure = plot_imputations(x_test, imputed, std, is_missing)
    figure.savefig(common.prepare_output_path(args, "gaps.png"), dpi=100)
    return [["ItalyPowerDemand", f"{jaxtn.log_prob(model, x_test).mean():.2f}", *cells]]


PARTS: dict[str, Callable[[argparse.Namespace], list[TableRow]]] = {
    "bars": run_bars_and_stripes,
    "nltcs": run_nltcs,
    "plants": lambda args: [evaluate_binary_table(args.data, "plants")],
    "plants-tree": lambda args: [evaluate_binary_table(args.data, "plants", network=jaxtn.TTN)],
    "dna": lambda args: [evaluate_binary_table(args.data, "dna")],
    "mnist": run_mnist,
    "gaps": run_gap_imputation,
}


def main() -> None:
    parser = common.create_parser(__doc__)
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=list(PARTS))
    args = parser.parse_args()
    if args.data is None and set(args.parts) - {"bars", "mnist"}:
        parser.error("--data must name the directory that holds density/ and timeseries/")
    rows = [row for name in args.parts for row in PARTS[name](args)]
    print(common.format_markdown_table(["Data", "Test log-likelihood (nats)", "Network", "Bond", "Time"], rows))


if __name__ == "__main__":
    main()
