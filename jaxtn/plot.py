"""Plots, with matplotlib (the `plot` extra). Each draws on the axes given, or on new ones, and returns them."""

from __future__ import annotations

from typing import Any

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import CenteredNorm, LogNorm
from numpy.typing import ArrayLike

from jaxtn import analysis
from jaxtn.core.model import Model, bond_dims
from jaxtn.data.layouts import Table
from jaxtn.inference.predict import predict, predict_proba
from jaxtn.training.history import History

_MIN_SINGULAR_VALUE = 1e-6
"""The lower end of the color scale in `spectrum`."""
_BOUNDARY_RESOLUTION = 200
"""Grid points along each axis in `decision_boundary`. More give smoother regions, at quadratic cost."""
_COLOR_COUNT = 10
"""The size of the color map tab10. Further classes repeat its colors."""
_MAX_BAR_COUNT = 20
"""A bar chart shows this many columns, those of the largest magnitude, so that their names stay legible."""


def _resolve_axes(axes: Axes | None) -> Axes:
    if axes is None:
        return plt.subplots(layout="constrained")[1]
    return axes


def along_chain(values: ArrayLike, label: str, axes: Axes | None = None) -> Axes:
    """Plot one value for each site against the site index.

    Args:
        values: `(site,)`.
        label: The label of the vertical axis.
        axes: The axes to draw on. By default, those of a new figure.

    Returns:
        The axes.
    """
    axes = _resolve_axes(axes)
    axes.plot(np.asarray(values), drawstyle="steps-mid")
    axes.set(xlabel="site", ylabel=label)
    return axes


def on_image(model: Model, values: ArrayLike, label: str, axes: Axes | None = None, **style: Any) -> Axes:
    """Plot one value for each site at the site's position in a sample. Color channels are averaged.

    Args:
        model: The model whose layout orders the sites.
        values: `(site,)`.
        label: The label of the color bar.
        axes: The axes to draw on. By default, those of a new figure.
        **style: Passed to `imshow`.

    Returns:
        The axes.
    """
    return _draw_image(analysis.on_grid(model, values), label, axes, **style)


def _draw_image(values: np.ndarray, label: str, axes: Axes | None, **style: Any) -> Axes:
    axes = _resolve_axes(axes)
    grid = np.atleast_2d(values)
    pixels = grid.reshape(*grid.shape[:2], -1).mean(2)
    image = axes.imshow(pixels, **style)
    axes.figure.colorbar(image, ax=axes, label=label, shrink=0.8)
    axes.set(xlabel="column", ylabel="row")
    return axes


def bonds(model: Model, axes: Axes | None = None) -> Axes:
    """Plot the bond dimensions along the chain.

    Args:
        model: A fitted model.
        axes: The axes to draw on. By default, those of a new figure.

    Returns:
        The axes.
    """
    return along_chain(bond_dims(model), "bond dimension", axes)


def entropy(model: Model, axes: Axes | None = None) -> Axes:
    """Plot the entanglement entropy along the chain.

    Args:
        model: A model whose network is an `MPS`.
        axes: The axes to draw on. By default, those of a new figure.

    Returns:
        The axes.
    """
    return along_chain(analysis.entropies(model), "entanglement entropy (nats)", axes)


def spectrum(model: Model, axes: Axes | None = None) -> Axes:
    """Plot the singular values of every bond.

    Args:
        model: A model whose network is an `MPS`.
        axes: The axes to draw on. By default, those of a new figure.

    Returns:
        The axes.
    """
    axes = _resolve_axes(axes)
    spectra = analysis.singular_values(model)
    max_rank = max(map(len, spectra))
    table = np.full((max_rank, len(spectra)), np.nan)
    for site, values in enumerate(spectra):
        table[: len(values), site] = values
    color_scale = LogNorm(_MIN_SINGULAR_VALUE, 1)
    image = axes.imshow(table, origin="lower", aspect="auto", norm=color_scale, interpolation="nearest")
    axes.figure.colorbar(image, ax=axes, label="singular value")
    axes.set(xlabel="site", ylabel="rank of the singular value")
    return axes


def density(model: Model, output: int, axes: Axes | None = None) -> Axes:
    """Plot, at each site, the fraction of one output's |W|² that is not on the first feature.

    Args:
        model: A model whose network is an `MPS`.
        output: The index of the output.
        axes: The axes to draw on. By default, those of a new figure.

    Returns:
        The axes.
    """
    fractions = 1 - analysis.densities(model)[output, :, 0, 0]
    axes = on_image(model, fractions, "density of W", axes, cmap="magma")
    axes.set_title(_describe_output(model, output))
    return axes


def importance(model: Model, x: object, axes: Axes | None = None) -> Axes:
    """Plot each site's contribution to the predicted class's logit, or to a regressor's first output.

    Args:
        model: A classifier or a regressor.
        x: One sample, in any form that `predict` takes.
        axes: The axes to draw on. By default, those of a new figure.

    Returns:
        The axes.
    """
    if model.classes:
        output = int(predict_proba(model, x).argmax())
        label = f"evidence for {model.classes[output]}"
    else:
        output = 0
        label = "effect on the prediction"
    values = analysis.importance(model, x)[:, output]
    return on_image(model, values, label, axes, cmap="RdBu_r", norm=CenteredNorm())


def _get_column_names(model: Model) -> list[str]:
    names = [column.name for column in model.schema.columns] or [None] * model.embedding.shape[0]
    return [f"column {index}" if name is None else str(name) for index, name in enumerate(names)]


def _draw_cell_values(model: Model, series: dict[str, np.ndarray], label: str, axes: Axes | None) -> Axes:
    """For a table, each of `series` as bars beside the column names. For other samples, the first as an image."""
    values = next(iter(series.values()))
    if not isinstance(model.embedding.layout, Table):
        return _draw_image(values, label, axes, cmap="RdBu_r", norm=CenteredNorm(), aspect="auto")
    axes = _resolve_axes(axes)
    columns = np.argsort(np.abs(values))[-_MAX_BAR_COUNT:]
    positions = np.arange(len(columns))
    for name, series_values in series.items():
        axes.barh(positions, series_values[columns], label=name)
    names = _get_column_names(model)
    axes.set_yticks(positions, [names[column] for column in columns], parse_math=False)
    axes.set(xlabel=label, ylabel="column")
    if len(series) > 1:
        axes.legend()
    return axes


def _describe_output(model: Model, output: int) -> str:
    if output not in range(model.outputs):
        raise ValueError(f"output must be an index from 0 to {model.outputs - 1}, but is {output!r}.")
    return f"label {model.classes[output]}" if model.classes else f"output {output}"


def draw_shapley_values(model: Model, x: object, output: int | None = None, axes: Axes | None = None) -> Axes:
    """Plot the Shapley values of one sample, or their mean magnitude over several.

    Args:
        model: A classifier or a regressor.
        x: One sample or rows, in any form that `predict` takes.
        output: The index of the output. By default, each row's predicted class, or a regressor's first output.
        axes: The axes to draw on. By default, those of a new figure.

    Returns:
        The axes.
    """
    values = analysis.compute_shapley_values(model, x).reshape(-1, *model.embedding.shape, model.outputs)
    if output is None and model.classes:
        outputs = np.ravel(predict_proba(model, x).argmax(-1))
    else:
        outputs = np.full(len(values), output or 0)
    title = _describe_output(model, int(outputs[0])) if len(set(outputs)) == 1 else "predicted label"
    values = values[np.arange(len(values)), ..., outputs]
    label = "Shapley value" if len(values) == 1 else "mean |Shapley value|"
    summary = values[0] if len(values) == 1 else np.abs(values).mean(0)
    axes = _draw_cell_values(model, {label: summary}, label, axes)
    axes.set_title(title)
    return axes


def draw_sobol_indices(model: Model, output: int = 0, axes: Axes | None = None, *, x: object = None) -> Axes:
    """Plot the total Sobol indices, and for a table the first-order indices too.

    Args:
        model: A classifier or a regressor.
        output: The index of the output.
        axes: The axes to draw on. By default, those of a new figure.
        x: As in `analysis.compute_sobol_indices`.

    Returns:
        The axes.
    """
    title = _describe_output(model, output)
    indices = analysis.compute_sobol_indices(model, x)
    series = {"total": indices.total[..., output], "first order": indices.first_order[..., output]}
    axes = _draw_cell_values(model, series, "Sobol index", axes)
    axes.set_title(title)
    return axes


def draw_cell_surprisals(model: Model, x: object, y: object = None, axes: Axes | None = None) -> Axes:
    """Plot by how much each cell's surprisal exceeds its column's entropy, for one sample or as a mean over several.

    Args:
        model: A density.
        x: One sample or rows, in any form that `log_prob` takes.
        y: A joint model's labels, if they are known.
        axes: The axes to draw on. By default, those of a new figure.

    Returns:
        The axes.
    """
    surprisals = analysis.compute_cell_surprisals(model, x, y).reshape(-1, *model.embedding.shape)
    label = "excess surprisal (nats)"
    return _draw_cell_values(model, {label: np.maximum(surprisals, 0).mean(0)}, label, axes)


def history(record: History, axes: Axes | None = None) -> Axes:
    """Plot the training loss, and the validation loss if there is one, by round.

    Args:
        record: The history that a `fit_*` function returned.
        axes: The axes to draw on. By default, those of a new figure.

    Returns:
        The axes.
    """
    axes = _resolve_axes(axes)
    for name, losses in (("training", record.loss), ("validation", record.validation_loss)):
        if len(losses):
            axes.plot(np.arange(len(losses)) + 1, losses, "o-", label=name)
    axes.set(xlabel="sweep or epoch", ylabel="loss")
    axes.legend()
    return axes


def decision_boundary(model: Model, x: ArrayLike, y: ArrayLike, axes: Axes | None = None) -> Axes:
    """Plot a classifier's decision regions under a scatter plot of the data.

    Args:
        model: A classifier of two numeric columns.
        x: The points, `(n, 2)`.
        y: Their labels, `(n,)`.
        axes: The axes to draw on. By default, those of a new figure.

    Returns:
        The axes.
    """
    x = np.asarray(x)
    axes = _resolve_axes(axes)
    if model.embedding.shape != (2,) or not model.classes:
        raise ValueError(f"model must be a classifier of two columns, but is {model!r}.")
    coordinates = np.linspace(np.nanmin(x, 0), np.nanmax(x, 0), _BOUNDARY_RESOLUTION)
    grid = np.meshgrid(*coordinates.T)
    grid_labels = predict(model, np.stack(grid, -1).reshape(-1, 2))
    grid_colors = np.searchsorted(np.array(model.classes), grid_labels).reshape(grid[0].shape) % _COLOR_COUNT
    point_colors = np.searchsorted(np.array(model.classes), np.asarray(y)) % _COLOR_COUNT
    style: dict[str, Any] = {"cmap": "tab10", "vmin": 0, "vmax": _COLOR_COUNT - 1}
    axes.pcolormesh(*grid, grid_colors, alpha=0.3, **style)
    axes.scatter(x[:, 0], x[:, 1], c=point_colors, s=4, **style)
    axes.set(xlabel="first column", ylabel="second column")
    return axes
