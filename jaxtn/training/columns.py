"""The settings that may differ between columns: the scaling and the feature map."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from jaxtn.data.matching import match_names
from jaxtn.data.tables import get_column_names
from jaxtn.embeddings.features import Discrete, FeatureMap, OneHot
from jaxtn.embeddings.scaling import Range, Scaling
from jaxtn.embeddings.statistics import SiteStatistics, scan_sites
from jaxtn.training.dataset import Dataset
from jaxtn.training.settings import FitSettings


class ColumnSettings(NamedTuple):
    scaling: Scaling
    features: FeatureMap


def get_categories(dataset: Dataset, column: int) -> tuple[str, ...]:
    """A column's categories. It has none if it holds numbers."""
    columns = dataset.schema.columns  # A series has more sites than columns if it has frequency sites.
    return (columns[column].categories or ()) if column < len(columns) else ()


def expand_by_column(dataset: Dataset, name: str, setting: object) -> list[Any]:
    """One value of a setting, or None, for each site, in the order of the flattened sample."""
    site_count = dataset.summary.site_count
    if isinstance(setting, list | tuple):
        if len(setting) != site_count:
            raise ValueError(f"{name} has {len(setting)} entries, but x has {site_count} sites. Give one for each.")
        return list(setting)
    if not isinstance(setting, Mapping):
        return [setting] * site_count
    matched_indices = match_names(list(setting), get_column_names(dataset.schema.columns), name)
    values = [None] * site_count
    for (key, value), matched_index in zip(setting.items(), matched_indices, strict=True):
        index = key if matched_index is None else matched_index
        if index is None or index not in range(site_count):
            raise ValueError(f"{name} names the column {key!r}, which x does not have. Use a name or an index.")
        if get_categories(dataset, index) and not isinstance(value, OneHot | Discrete | None):
            raise ValueError(f"{name} has no effect on the column {key!r}, which holds categories. Omit that entry.")
        values[index] = value
    return values


def resolve_scalings(dataset: Dataset, settings: FitSettings, default: Scaling) -> list[Scaling]:
    """Each column's scaling, for its encoded values."""
    scalings = []
    for column, scaling in enumerate(expand_by_column(dataset, "scaling", settings.scaling)):
        if scaling is not None and (isinstance(scaling, type) or not callable(scaling)):
            raise ValueError(f"scaling must be jaxtn.Range(), jaxtn.Ink() or jaxtn.Quantile(), not {scaling!r}.")
        if isinstance(scaling, Range):
            scaling = scaling.to_encoded_units(*dataset.schema.x_units.get_column_units(column))
        scalings.append(scaling or default)
    return scalings


def scan_dataset(dataset: Dataset, sample: np.ndarray) -> SiteStatistics:
    """The values on each site, from a `sample` of encoded rows in random order and one pass over all rows."""
    layout = dataset.layout
    shape = sample.shape[1:]

    def flatten_grid(x: np.ndarray) -> np.ndarray:
        return layout.reduce_samples(x).reshape(len(x), -1)

    groups = layout.get_scaling_groups(layout.get_grid_shape(shape)).ravel()
    statistics = scan_sites(flatten_grid(sample), groups, (flatten_grid(chunk.x) for chunk in dataset.iterate_chunks()))
    order = layout.get_site_order(shape)
    return statistics._replace(groups=statistics.groups[order], has_missing=statistics.has_missing[order])
