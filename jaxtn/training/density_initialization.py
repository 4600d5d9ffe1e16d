"""The first model of a density fit: which cells are discrete, their features, and a product of their marginals."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import jax
import numpy as np
from scipy.linalg import block_diag

from jaxtn.core.model import Model
from jaxtn.data.layouts import Series, Table
from jaxtn.data.schema import Units
from jaxtn.embeddings.basis import orthonormalize_features
from jaxtn.embeddings.density import DensityEmbedding
from jaxtn.embeddings.features import BSpline, Discrete, FeatureMap, Fourier, Legendre, to_feature_map
from jaxtn.embeddings.scaling import Quantile, Range, Scaling, compute_robust_range
from jaxtn.embeddings.statistics import scan_sites
from jaxtn.embeddings.support import Support
from jaxtn.network.base import LoopFreeNetwork
from jaxtn.numerics.arrays import pad_to
from jaxtn.runtime.compilation import jit
from jaxtn.tasks.density.head import Density
from jaxtn.tasks.density.ordering import order_columns
from jaxtn.training import density_grouping, density_support
from jaxtn.training.columns import ColumnSettings, expand_by_column, get_categories, resolve_scalings
from jaxtn.training.dataset import Dataset, DataSummary
from jaxtn.training.defaults import choose_local_dim
from jaxtn.training.density_resolution import choose_resolutions
from jaxtn.training.density_support import Histogram
from jaxtn.training.settings import FitSettings
from jaxtn.training.sweep_stage import NARROW_BOND_DIM

_SAMPLE_ROWS = 10_000
_MAX_INFERRED_DISCRETE_VALUES = 20
_MAX_DISCRETE_VALUES = 256
_MIN_ROWS_PER_FRACTIONAL_VALUE = 10
"""A few values that are not integers are discrete if most of them have this many rows."""
_MAX_UNGROUPED_CATEGORIES = 64
_GROUPING_SAMPLE_VALUES = 2**22
"""Categories are grouped on a sample of this many cells. More assign rare categories better, and take longer."""
_RANK_TOLERANCE = 1e-3
"""A direction of an integer site's features with a smaller norm over its bins is dropped."""
_RESERVED_MASS = 1e-6
"""The uniform mass, and also the mass of all unseen values together."""
_MIN_TAIL_MASS = 5e-4
_SERIES_MARGIN = 0.3
"""New series will leave the range of a few, so that range grows by up to this fraction on each side."""
_MAX_SITES_FOR_HIGH_RESOLUTION = 100
"""Every site is padded to the largest resolution, so on more sites a higher one takes too long."""
_HIGH_RESOLUTION_SCALING = Quantile(blend=0.5)
"""A larger blend than the default keeps the splines narrow in the tails."""


def compute_small_sample_factor(data: DataSummary) -> float:
    """It is 1 for up to 100 rows, and then falls. A density's blur and margin are in proportion to it."""
    return min(100 / data.row_count, 1)


def _choose_base_resolution(data: DataSummary) -> int:
    return max(choose_local_dim(data), 6 if data.site_count <= 100 else 4)


def _choose_column_settings(data: DataSummary) -> ColumnSettings:
    local_dim = _choose_base_resolution(data)
    if isinstance(data.layout, Series):
        return ColumnSettings(Range(), Fourier(local_dim))
    return ColumnSettings(Quantile(), Legendre(local_dim))


def _choose_splines(data: DataSummary, settings: FitSettings, values: np.ndarray) -> dict[int, BSpline]:
    """By site index: local features for each tightly dependent column of a table, from `values` `(site, n)`."""
    if not isinstance(data.layout, Table) or data.site_count > _MAX_SITES_FOR_HIGH_RESOLUTION:
        return {}
    base_resolution = _choose_base_resolution(data)
    resolutions = choose_resolutions(values, base_resolution, settings.bond_limit).tolist()
    return {site: BSpline(dim, degree=1) for site, dim in enumerate(resolutions) if dim > base_resolution}


class _GroupedColumn(NamedTuple):
    """For each category: its group, and its weighted count."""

    groups: np.ndarray
    totals: np.ndarray
    unseen_mass: float


def _requires_grouping(category_count: int, row_count: int) -> bool:
    has_few_rows_per_category = category_count > max(_MAX_INFERRED_DISCRETE_VALUES, row_count / 3)
    return category_count > _MAX_UNGROUPED_CATEGORIES or has_few_rows_per_category


def _group_categories(dataset: Dataset, rng: np.random.Generator) -> dict[int, _GroupedColumn]:
    """By column index: the groups of each column that has too many categories for one feature each."""
    category_counts = [len(column.categories or ()) for column in dataset.schema.columns]
    columns = [column for column, count in enumerate(category_counts) if _requires_grouping(count, len(dataset))]
    if not columns:
        return {}
    x, y, _ = dataset.sample_rows(max(_GROUPING_SAMPLE_VALUES // len(category_counts), _SAMPLE_ROWS), rng)
    indicators, indicator_columns = density_grouping.create_indicators(
        np.vstack([x.T, y.astype(x.dtype)]), [*category_counts, dataset.summary.output_count]
    )
    weights = dataset.source.weights[dataset.indices]
    grouped = {}
    for column in columns:
        codes = dataset.source.x[dataset.indices, column]
        is_known = codes >= 0
        codes = codes[is_known].astype(np.int64)
        counts = np.bincount(codes, minlength=category_counts[column])
        totals = np.bincount(codes, weights[is_known] / weights.mean(), len(counts))
        groups = density_grouping.assign_groups(x[:, column], indicators[:, indicator_columns != column], counts)
        grouped[column] = _GroupedColumn(groups, totals, density_grouping.estimate_unseen_mass(counts))
    return grouped


def _replace_codes_by_groups(x: np.ndarray, grouped: dict[int, _GroupedColumn]) -> np.ndarray:
    x = x.copy()
    for column, (groups, _, _) in grouped.items():
        rows = np.flatnonzero(x[:, column] >= 0)
        x[rows, column] = groups[x[rows, column].astype(np.int64)]
    return x


def _encode_column(dataset: Dataset, column: int, values: np.ndarray) -> np.ndarray:
    """Values of one column, rounded exactly as its cells are."""
    offset, scale = dataset.schema.x_units.get_column_units(column)
    return Units((offset,), (scale,)).encode(values, dataset.dtype)


def _find_discrete_values(
    dataset: Dataset, column: int, histogram: Histogram, requested: FeatureMap | None, *, is_per_column: bool
) -> np.ndarray | None:
    """A column's values, or None if it is not discrete. `requested` is the user's feature map, for it or for all."""
    if categories := get_categories(dataset, column):
        return np.arange(len(categories))
    distinct = np.unique(_encode_column(dataset, column, histogram.values))
    if isinstance(requested, Discrete):
        if len(distinct) > _MAX_DISCRETE_VALUES:
            raise ValueError(
                f"Column {column} of x has over {_MAX_DISCRETE_VALUES} values, too many for Discrete(). Bin it."
            )
    else:
        has_few_values = len(distinct) <= min(_MAX_INFERRED_DISCRETE_VALUES, len(dataset) / 3)
        has_mostly_repeats = (histogram.counts >= _MIN_ROWS_PER_FRACTIONAL_VALUE).sum() > len(distinct) / 2
        looks_discrete = has_few_values and (histogram.is_integer or has_mostly_repeats)
        if requested is not None and is_per_column:
            return None
        if len(distinct) > 2 and (requested is not None or not looks_discrete):
            return None
    return np.array([0, 1]) if set(distinct) <= {0, 1} else distinct


def _stack_padded(arrays: Sequence[np.ndarray], mode: str = "constant") -> np.ndarray:
    shape = np.max([array.shape for array in arrays], 0)
    return np.stack([pad_to(array, shape, mode) for array in arrays])


class _Site(NamedTuple):
    """One site's part of a `DensityEmbedding`, and the amplitudes of its marginal."""

    features: FeatureMap
    knots: np.ndarray
    levels: np.ndarray
    basis: np.ndarray
    log_seen: float
    log_unseen: float
    amplitudes: np.ndarray
    bounds: np.ndarray = np.array([-np.inf, np.inf])
    bin_edges: np.ndarray = np.zeros(1)
    atoms: np.ndarray = np.zeros(0)
    exact_atoms: tuple[float, ...] = ()
    required_bond: int = 1


def _create_discrete_site(outcomes: np.ndarray, values: np.ndarray, weights: np.ndarray, unseen_mass: float) -> _Site:
    amplitudes = np.sqrt((values == outcomes[:, None]) @ weights + 0.5 * weights.mean())
    basis = np.eye(len(outcomes))
    return _Site(
        Discrete(len(outcomes)),
        outcomes,
        np.full(1, 0.5),
        basis,
        np.log1p(-unseen_mass),
        np.log(unseen_mass),
        amplitudes,
    )


def _create_continuous_site(
    features: FeatureMap, knots: np.ndarray, levels: np.ndarray, tail_mass: float, unit_scale: float
) -> _Site:
    if knots[0] == knots[-1]:
        knots = knots[0] + max(abs(knots[0]), 1) * np.array([-0.01, 0.01], knots.dtype)
        levels = np.arange(2)
    basis, constant = orthonormalize_features(features, knots.dtype)
    levels = tail_mass + (1 - 2 * tail_mass) * np.abs(levels - levels[0]) / np.ptp(levels)
    return _Site(features, knots, levels, basis, -np.log(unit_scale), 0.0, constant)


def _fit_knots(
    dataset: Dataset, settings: FitSettings, values: np.ndarray, scaling: Scaling
) -> tuple[np.ndarray, np.ndarray]:
    """The knots and the levels of one scaling group, from its values `(site, n)`. Far outliers lie in the tails."""
    (sorted_values,) = scan_sites(values.T, np.zeros(len(values)), [values.T]).sorted_values
    knots, levels = scaling(np.clip(sorted_values, *compute_robust_range(sorted_values)))
    if isinstance(dataset.layout, Series) and settings.scaling is None:
        margin = 2 * _SERIES_MARGIN * compute_small_sample_factor(dataset.summary)
        knots = knots + margin * (levels - 0.5) * (knots[-1] - knots[0])
    return knots, levels


def _create_numeric_site(
    dataset: Dataset,
    settings: FitSettings,
    column: int,
    values: np.ndarray,
    histogram: Histogram,
    scaling: Scaling,
    requested: FeatureMap | None,
    default_features: FeatureMap,
) -> _Site:
    """A site of the scaling group with the sampled `values` `(site, n)`. `requested` disables integers and atoms."""
    features = to_feature_map(requested or default_features)
    _, unit_scale = dataset.schema.x_units.get_column_units(column)
    tail_mass = max(0.5 / (values.shape[1] + 1), _MIN_TAIL_MASS)
    is_integer = histogram.is_integer and requested is None and unit_scale == 1
    exact_atoms = density_support.find_atoms(histogram) if requested is None else np.zeros(0)
    atoms = _encode_column(dataset, column, exact_atoms)
    bounds = np.array([-np.inf, np.inf])
    if len(histogram.values) > 1:
        bounds = density_support.find_bounds(histogram, exact_atoms, dataset.source.x.dtype)
    bounds = _encode_column(dataset, column, bounds).astype(np.float64)
    if isinstance(scaling, Range):  # An explicit range extends the bounds.
        explicit_bounds = np.array([scaling.low, scaling.high], np.float64)
        bounds = np.array([np.fmin(bounds[0], explicit_bounds[0]), np.fmax(bounds[1], explicit_bounds[1])])

    remainder = histogram.remove_values(exact_atoms)
    if is_integer or len(atoms):
        positions = _encode_column(dataset, column, remainder.values).astype(np.float64)
        if is_integer:
            positions -= np.searchsorted(atoms, positions)
            bounds = np.array([np.ceil(bounds[0]) - 0.5, np.floor(bounds[1]) + 0.5])
            bounds -= np.searchsorted(atoms, bounds)
        values = Histogram(positions, remainder.counts, is_integer).compute_quantiles()[None]
    knots, levels = _fit_knots(dataset, settings, values, scaling)
    if is_integer:
        knots, levels = density_support.align_integer_scaling(knots, levels, dataset.dtype)
    site = _create_continuous_site(features, knots.astype(dataset.dtype), levels, tail_mass, unit_scale)
    if is_integer:
        site = site._replace(bin_edges=density_support.create_bin_edges(site.knots, site.levels, bounds))
    if len(atoms):
        atom_counts = histogram.counts[np.searchsorted(histogram.values, exact_atoms)]
        site = site._replace(amplitudes=np.append(site.amplitudes, np.sqrt(atom_counts / remainder.counts.sum())))
    if requested is None and isinstance(features, BSpline):
        site = site._replace(required_bond=features.dim)
    return site._replace(bounds=bounds, atoms=atoms, exact_atoms=tuple(exact_atoms.tolist()))


def _create_sites(
    dataset: Dataset, settings: FitSettings, x: np.ndarray, weights: np.ndarray, grouped: dict[int, _GroupedColumn]
) -> Iterator[_Site]:
    layout = dataset.layout
    order = layout.get_site_order(x.shape[1:])
    values = layout.samples_to_sites(x)
    groups = layout.get_scaling_groups(x.shape[1:]).ravel()[order]
    feature_maps = expand_by_column(dataset, "features", settings.features)
    defaults = _choose_column_settings(dataset.summary)
    splines = _choose_splines(dataset.summary, settings, values)
    scalings = resolve_scalings(dataset, settings, defaults.scaling)
    for column in order[list(splines)].tolist():
        if feature_maps[column] is None and scalings[column] is defaults.scaling:
            scalings[column] = _HIGH_RESOLUTION_SCALING
    scaling_by_group = {group: scalings[column] for group, column in zip(groups, order, strict=True)}
    if any(scalings[column] != scaling_by_group[group] for group, column in zip(groups, order, strict=True)):
        raise ValueError("scaling differs between an image's pixels, which must have the same one. Pass only one.")
    is_per_column = isinstance(settings.features, Mapping | list | tuple)
    histograms = density_support.compute_histograms(dataset, groups)
    numeric_sites: dict[tuple[int, FeatureMap | None], _Site] = {}

    for site, (column, group) in enumerate(zip(order.tolist(), groups.tolist(), strict=True)):
        requested = feature_maps[column]
        if column in grouped:
            outcomes = np.arange(grouped[column].groups.max() + 1)
            yield _create_discrete_site(outcomes, values[site], weights, grouped[column].unseen_mass)
            continue
        if (group, requested) not in numeric_sites:
            histogram = histograms[group]
            distinct = _find_discrete_values(dataset, column, histogram, requested, is_per_column=is_per_column)
            if distinct is not None:
                yield _create_discrete_site(distinct, values[site], weights, _RESERVED_MASS / len(order))
                continue
            group_values = values[groups == group]
            default_features = splines.get(site, defaults.features)
            numeric_sites[group, requested] = _create_numeric_site(
                dataset, settings, column, group_values, histogram, scalings[column], requested, default_features
            )
        yield numeric_sites[group, requested]


def _create_support(sites: Sequence[_Site], dtype: np.dtype) -> Support | None:
    max_value = np.finfo(dtype).max
    bounds = np.clip([site.bounds for site in sites], -max_value, max_value)
    bin_counts = tuple(len(site.bin_edges) - 1 for site in sites)
    exact_atoms = tuple(site.exact_atoms for site in sites)
    if (np.abs(bounds) == max_value).all() and not any(bin_counts) and not any(exact_atoms):
        return None
    bin_edges = _stack_padded([site.bin_edges for site in sites], "edge")
    atoms = _stack_padded([np.append(site.atoms, 0) for site in sites])  # Never empty.
    arrays = [jax.device_put(array.astype(dtype)) for array in (bounds, bin_edges, atoms)]
    return Support(arrays[0], arrays[1], arrays[2], bin_counts, exact_atoms)


def _stack_bases(sites: Sequence[_Site]) -> np.ndarray:
    """`DensityEmbedding.basis`: each atom's indicator is one more feature of its site."""
    declared_dim = max(site.basis.shape[1] for site in sites)
    padded = [pad_to(site.basis, (len(site.basis), declared_dim)) for site in sites]
    return _stack_padded(
        [block_diag(basis, np.eye(len(site.atoms))) for basis, site in zip(padded, sites, strict=True)]
    )


@jit
def _compute_outcome_features(embedding: DensityEmbedding) -> jax.Array:
    return embedding.enumerate_outcomes().features


def _orthonormalize_integer_sites(
    embedding: DensityEmbedding, amplitudes: list[np.ndarray]
) -> tuple[DensityEmbedding, list[np.ndarray]]:
    """Make each integer site's features orthonormal over its bins, and express its amplitudes in that basis."""
    if not embedding.is_integer.any():
        return embedding, amplitudes
    features = np.asarray(_compute_outcome_features(embedding), np.float64)
    basis = np.array(embedding.basis)
    amplitudes = list(amplitudes)
    for site in np.flatnonzero(embedding.is_integer):
        dim = len(amplitudes[site])
        _, norms, directions = np.linalg.svd(features[site, :, :dim], full_matrices=False)
        is_kept = norms > _RANK_TOLERANCE
        amplitudes[site] = (norms * (directions @ amplitudes[site]))[is_kept]
        basis[site] = pad_to(directions[is_kept] / norms[is_kept, None] @ basis[site, :dim], basis.shape[1:])
    local_dim = max(map(len, amplitudes))
    return dataclasses.replace(embedding, basis=jax.device_put(basis[:, :local_dim])), amplitudes


def _create_embedding(dataset: Dataset, sites: Sequence[_Site], grouped: dict[int, _GroupedColumn]) -> DensityEmbedding:
    shape = dataset.source.x.shape[1:]
    tables = [*(site.knots for site in sites), *(site.levels for site in sites), np.zeros(2)]  # At least two knots.
    knots, levels = np.split(_stack_padded(tables, "edge")[:-1], 2)
    arrays = {
        "knots": knots,
        "levels": levels,
        "basis": _stack_bases(sites),
        "log_seen": [site.log_seen for site in sites],
        "log_unseen": [site.log_unseen for site in sites],
    }
    feature_maps = tuple(site.features for site in sites)
    site_indices = np.argsort(dataset.layout.get_site_order(shape)).tolist()
    return DensityEmbedding(
        **jax.device_put({name: np.asarray(array, dataset.dtype) for name, array in arrays.items()}),
        layout=dataset.layout,
        shape=shape,
        features=feature_maps[:1] if len(set(feature_maps)) == 1 else feature_maps,
        support=_create_support(sites, dataset.dtype),
        category_groups=tuple(
            density_grouping.create_category_groups(groups, totals, site_indices[column], dataset.dtype)
            for column, (groups, totals, _) in grouped.items()
        ),
    )


def _get_network(settings: FitSettings) -> LoopFreeNetwork:
    network = settings.get_network()
    assert isinstance(network, LoopFreeNetwork)
    return network


@dataclasses.dataclass(frozen=True)
class DensityInitializer:
    """A model without its network, and the amplitudes of each site `(site, s)` and of the label `(l,)`.

    `required_bond` is the bond that tightly dependent columns need for their resolution, or 1.
    """

    model: Model
    site_amplitudes: np.ndarray
    label_amplitudes: np.ndarray
    required_bond: int
    rng: np.random.Generator

    @classmethod
    def from_dataset(cls, dataset: Dataset, settings: FitSettings, rng: np.random.Generator) -> DensityInitializer:
        x, y, weights = dataset.sample_rows(_SAMPLE_ROWS, rng)
        grouped = _group_categories(dataset, rng)
        x = _replace_codes_by_groups(x, grouped)
        if isinstance(dataset.layout, Table) and dataset.layout.order is None:
            dataset = dataclasses.replace(dataset, layout=Table(order_columns(x.T, _get_network(settings)).tolist()))
        sites = list(_create_sites(dataset, settings, x, weights, grouped))
        embedding = _create_embedding(dataset, sites, grouped)
        embedding, amplitudes = _orthonormalize_integer_sites(embedding, [site.amplitudes for site in sites])

        prior = np.bincount(y, weights, dataset.summary.output_count) + 0.5 * weights.mean()
        prior = (prior / prior.sum()).astype(dataset.dtype)
        head = Density(jax.device_put(_RESERVED_MASS * prior), jax.device_put(np.ones((), dataset.dtype)))
        model = Model(None, embedding, head, dataset.classes, dataset.schema)
        required_bond = max(site.required_bond for site in sites)
        unit_vectors = [vector / np.linalg.norm(vector) + 1e-10 for vector in amplitudes]  # Only padding is zero.
        return cls(model, _stack_padded(unit_vectors).astype(dataset.dtype), np.sqrt(prior), required_bond, rng)

    def create_model(self, settings: FitSettings, excluded_indices: np.ndarray | None = None) -> Model:
        embedding = self.model.embedding
        positions = embedding.layout.get_site_positions(embedding.shape)
        bond_dim = min(max(settings.bond_schedule[0], NARROW_BOND_DIM), settings.bond_limit)
        network = _get_network(settings).initialize_product_state(
            self.site_amplitudes, self.label_amplitudes, positions, bond_dim, self.rng
        )
        return dataclasses.replace(self.model, network=network.resize(settings.bond_limit))
