"""Figures of the weights of a bond-20 MNIST model, and the representer experiment."""

import itertools
from typing import Any

import common
import matplotlib.pyplot as plt
import numpy as np
from matplotlib.figure import Figure

import jaxtn
from jaxtn import analysis, plot

SETTINGS: dict[str, Any] = {"features": jaxtn.Spin(), "sweeps": 2, "max_bond": 20}


def plot_adaptivity(model: jaxtn.Model, image: np.ndarray) -> Figure:
    figure, axes = plt.subplots(2, 3, figsize=(12, 6.4), layout="constrained")
    plot.bonds(model, axes[0, 0])
    plot.spectrum(model, axes[0, 1])
    plot.entropy(model, axes[0, 2])
    plot.on_image(model, jaxtn.bond_dims(model), "bond dimension", axes[1, 0])
    plot.importance(model, image, axes[1, 1]).contour(image, [0.3], colors="gray")
    plot.on_image(model, analysis.entropies(model), "entanglement entropy (nats)", axes[1, 2])
    return figure


def plot_densities(model: jaxtn.Model) -> Figure:
    figure, axes = plt.subplots(2, 5, figsize=(15, 5), layout="constrained")
    for label, panel in enumerate(axes.flat):
        plot.density(model, label, panel)
    return figure


def run_representer_experiment(x: np.ndarray, y: np.ndarray) -> list[common.TableRow]:
    coarse_images = jaxtn.pool(x[:, 1:13, 1:13], 3)
    rows = []
    for images, row_count in itertools.product((x, coarse_images), (100, 1000)):
        model, _ = jaxtn.fit_classifier(images[:row_count], y[:row_count], ridge=0.01, holdout=0, **SETTINGS)
        fraction = analysis.outside_span(model, images[:row_count]).mean()
        rows.append([str(images[0].size), str(row_count), f"{fraction:.4f}"])
    return rows


def main() -> None:
    args = common.create_parser(__doc__).parse_args()
    x, y, x_test, _ = common.load_images(args)
    model, _ = jaxtn.fit_classifier(x[:20_000], y[:20_000], cutoff=3e-4, **SETTINGS)
    plot_adaptivity(model, x_test[0]).savefig(common.prepare_output_path(args, "adaptivity.png"), dpi=75)
    plot_densities(model).savefig(common.prepare_output_path(args, "density.png"), dpi=65)
    rows = run_representer_experiment(x[:1000], y[:1000])
    print(common.format_markdown_table(["Sites", "Training images", "Share of W² outside their span"], rows))


if __name__ == "__main__":
    main()
