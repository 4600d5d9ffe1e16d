"""Transfer from a trained chain or tree: the features that its labels share, and a new classifier on them."""

from __future__ import annotations

import dataclasses
import functools

import jax
import numpy as np
from scipy.optimize import minimize
from scipy.special import log_softmax

from jaxtn.core.model import Model
from jaxtn.data import labels
from jaxtn.data.schema import Units
from jaxtn.embeddings.embedding import Embedding
from jaxtn.inference.inputs import UserData, read_inputs
from jaxtn.inference.outputs import map_encoded_blocks
from jaxtn.mps import MPS
from jaxtn.network.base import LoopFreeNetwork
from jaxtn.network.initialization import WhitenedEnvironments
from jaxtn.runtime.compilation import jit
from jaxtn.runtime.threads import limit_blas_threads
from jaxtn.tasks.classification import Classification

_WHITENING_DAMPING = 1e-5
_MAX_ITERATIONS = 150


@functools.partial(jit, static_argnums=2)
def _compute_block_features(
    network: LoopFreeNetwork, embedding: Embedding, index: int | None, x: jax.Array
) -> jax.Array:
    return network.compute_shared_features(embedding(x), index).T


def _compute_padded_features(model: Model, x: UserData, index: int | None) -> np.ndarray:
    compute_block = functools.partial(_compute_block_features, model.network, model.embedding, index)
    return map_encoded_blocks(model, compute_block, read_inputs(model, x))


def _require_shared_features(model: Model, function_name: str) -> None:
    if not isinstance(model.network, LoopFreeNetwork) or not model.head.has_linear_outputs:
        raise ValueError(
            f"{function_name} needs a classifier or a regressor without loops (MPS or TTN), "
            f"but model is a {type(model.network).__name__} {model.task}."
        )


def transform(model: Model, x: UserData, site: int | None = None, *, layer: int | None = None) -> np.ndarray:
    """The features that all labels share.

    By default they are the environments of the center's left and then its right side; the scores
    are bilinear in the two.

    Args:
        model: A chain or a tree.
        x: Rows, or one sample.
        site: For a chain: the environment that reaches this site from its end of the chain.
        layer: For a tree: the outputs of this layer's nodes. The lowest is 0.

    Returns:
        `(n, features)`, or `(features,)` for one sample.
    """
    _require_shared_features(model, "transform")
    is_chain = isinstance(model.network, MPS)
    if (layer if is_chain else site) is not None:
        raise ValueError("site is for a chain, and layer is for a tree. Give the one that suits the model.")
    index = site if is_chain else layer
    is_used = model.network.get_used_feature_mask(index)
    return _compute_padded_features(model, x, index)[..., is_used]


def fit_head(model: Model, x: UserData, y: UserData, *, ridge: float = 1.0) -> Model:
    """Train only a new center for new labels, and keep all other tensors frozen.

    It is logistic regression on the products of the two sides' whitened features.

    Args:
        model: A chain or a tree.
        x: Rows, in any form that the training data could have.
        y: `(n,)` labels.
        ridge: The weight of half the squared weights, against the summed log loss.

    Returns:
        A classifier.
    """
    _require_shared_features(model, "fit_head")
    features = _compute_padded_features(model, x, None).astype(np.float64)
    y = labels.read_labels(y)
    labels.require_same_length(features, y)
    classes = labels.find_classes(y)
    targets = np.arange(len(classes))[:, None] == labels.find_class_indices(y, classes)
    weights = np.full(len(y), 1 / len(y))
    envs = WhitenedEnvironments(np.split(features.T, 2), weights, _WHITENING_DAMPING, model.dtype)

    def compute_objective(flat_center: np.ndarray) -> tuple[float, np.ndarray]:
        log_probabilities = log_softmax(envs.compute_scores(flat_center).astype(np.float64), 0)
        value = ridge * (flat_center @ flat_center) / 2 - (targets * log_probabilities).sum()
        return value, envs.compute_gradient(np.exp(log_probabilities) - targets) + ridge * flat_center

    with limit_blas_threads():  # NumPy and SciPy each have their own threads, which would wait for each other here.
        initial = np.zeros(envs.coefficient_count * len(classes))
        result = minimize(compute_objective, initial, jac=True, method="L-BFGS-B", options={"maxiter": _MAX_ITERATIONS})
        center = envs.compute_center(result.x)
    return Model(
        dataclasses.replace(model.network, centre=jax.device_put(center.astype(model.dtype))),
        model.embedding,
        Classification.create_uncalibrated(len(classes), model.dtype),
        classes,
        dataclasses.replace(model.schema, y_units=Units(), flat_y=False),
    )
