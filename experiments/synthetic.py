"""The order-6 task of Novikov et al. (arXiv:1605.03795), by their Riemannian SGD and by jaxtn's own training.

There are 30 variables of ±1, and the label is the sign of a sum of 20 random products of six. No
single variable or pair carries information about it, so a data-driven initialization detects no signal.
"""

import argparse
import dataclasses
import time

import common
import numpy as np
from common import Dataset
from scipy.special import expit
from sklearn.metrics import roc_auc_score

import jaxtn
from jaxtn.mps import algebra

SITE_COUNT = 30
ROW_COUNT = 100_000
TERM_COUNT = 20
TERM_ORDER = 6
COMPRESSED_BOND = 14
"""The bond that each cycle keeps. More preserves more learned terms, but frees less for new ones."""
RANDOM_CHAIN_SCALE = 0.3
"""The scale of the random chain that each cycle adds. More explores further, but perturbs the learned terms."""
RIDGE = 0.01
SGD_BATCH_SIZE = 256
DEFAULT_OPTIONS = {
    "task": 0,
    "bond": 24,
    "energy": 3.0,
    "epochs": 30,
    "sweeps": 10,
    "cycles": 10,
    "steps": 500,
    "rate": 10.0,
}


def generate_dataset(seed: int) -> Dataset:
    rng = np.random.default_rng(seed)
    x = rng.choice(np.float32([-1, 1]), (2 * ROW_COUNT, SITE_COUNT))
    polynomial = np.zeros(len(x), np.float32)
    for _ in range(TERM_COUNT):
        coefficient = rng.uniform(-1, 1)
        columns = rng.choice(SITE_COUNT, TERM_ORDER, replace=False)
        polynomial += coefficient * x[:, columns].prod(1)
    y = polynomial > 0
    return Dataset(x[:ROW_COUNT], y[:ROW_COUNT], x[ROW_COUNT:], y[ROW_COUNT:])


def initialize_random_model(x: np.ndarray, y: np.ndarray, bond: int, energy: float, seed: int) -> jaxtn.Model:
    """Each core is the identity for the constant feature, and a random rotation for the other."""
    model = jaxtn.init_classifier(x, y, features=jaxtn.Linear(), energy=energy, max_bond=1)
    rng = np.random.default_rng(seed)
    rotations, _ = np.linalg.qr(rng.normal(size=(SITE_COUNT, bond, bond)))
    feature_norm = np.sqrt(1 + energy / SITE_COUNT)
    chain = [np.stack([np.eye(bond), rotation], 1) / feature_norm for rotation in rotations]
    chain[0] = chain[0][:1]
    chain[-1] = chain[-1][..., :1]
    label_tensor = rng.normal(size=(bond, 2, bond)) / bond
    chain.insert(SITE_COUNT // 2, label_tensor)
    network = jaxtn.MPS.from_tensors([np.float32(core) for core in chain])
    return dataclasses.replace(model, network=network)


def run_restart_cycle(model: jaxtn.Model, x: np.ndarray, y: np.ndarray, energy: float, seed: int) -> jaxtn.Model:
    """Compress the model, fill the freed bond indices with a random chain, and sweep, to learn further terms."""
    bond = model.network.padded_bond_dim
    compressed_chain = jaxtn.compress(model, x, COMPRESSED_BOND).network.tensors()
    random_model = initialize_random_model(x, y, bond - COMPRESSED_BOND, energy, seed)
    random_chain = algebra.scale(random_model.network.tensors(), RANDOM_CHAIN_SCALE)
    chain = algebra.add(compressed_chain, random_chain)
    network = jaxtn.MPS.from_tensors([np.float32(core) for core in chain], bond)
    warm_start = dataclasses.replace(model, network=network)
    model, _ = jaxtn.fit_classifier(x, y, warm_start=warm_start, sweeps=6, ridge=RIDGE, key=seed)
    return model


def run_epochs_and_sweeps(model: jaxtn.Model, data: Dataset, args: argparse.Namespace) -> np.ndarray:
    """The test probabilities after jaxtn's own training from `model`."""
    batch_size = 4096 if args.epochs else None  # A fit refuses settings that have no effect.
    ridge = RIDGE if args.sweeps else None
    model, _ = jaxtn.fit_classifier(
        data.x, data.y, warm_start=model, epochs=args.epochs, sweeps=args.sweeps, batch_size=batch_size, ridge=ridge
    )
    for cycle in range(args.cycles):
        model = run_restart_cycle(model, data.x, data.y, args.energy, seed=cycle + 1)
    model = jaxtn.compress(model, data.x, COMPRESSED_BOND)
    return jaxtn.predict_proba(model, data.x_test)[:, 1]


def compute_left_environments(chain: algebra.Chain, phi: np.ndarray) -> list[np.ndarray]:
    """`(n, bond)` before each site and after the last, for `phi` `(site, n, s)`."""
    envs = [np.ones((phi.shape[1], 1))]
    for tensor, features in zip(chain, phi, strict=True):
        contracted = np.tensordot(envs[-1], tensor, 1)
        envs.append(np.einsum("nsb,ns->nb", contracted, features))
    return envs


def take_riemannian_step(chain: algebra.Chain, phi: np.ndarray, y: np.ndarray, learning_rate: float) -> algebra.Chain:
    """Project the batch's gradient onto the tangent space, step, and round back to the same bond."""
    last_site = len(chain) - 1
    left_cores = algebra.canonical(chain, last_site)
    right_cores = algebra.canonical(chain, 0)
    left_envs = compute_left_environments(left_cores, phi)
    right_envs = compute_left_environments(algebra.mirror(right_cores), phi[::-1])[::-1]
    scores = left_envs[-1][:, 0]
    cotangent = learning_rate * (y - expit(scores)) / len(y)

    updated_chain = []
    for site, (left_core, right_core) in enumerate(zip(left_cores, right_cores, strict=True)):
        weighted_features = cotangent[:, None] * phi[site]
        left_inputs = left_envs[site][:, :, None] * weighted_features[:, None]  # (n, left, s)
        delta = np.tensordot(left_inputs, right_envs[site + 1], (0, 0))
        if site == last_site:
            delta += left_core  # This adds the current weights to the tangent vector.
        else:
            delta -= left_core @ np.tensordot(left_core, delta, ((0, 1), (0, 1)))  # The gauge condition.

        # A tangent vector has the cores [[right_core, 0], [delta, left_core]], over the left and the right bond.
        zeros = np.zeros((*right_core.shape[:2], left_core.shape[2]))
        blocks = [[right_core, zeros], [delta, left_core]]
        if site == 0:
            blocks = blocks[1:]
        if site == last_site:
            blocks = [block_row[:1] for block_row in blocks]
        updated_chain.append(np.concatenate([np.concatenate(block_row, 2) for block_row in blocks]))
    return algebra.compress(updated_chain, max(tensor.shape[2] for tensor in chain))


def run_riemannian_sgd(model: jaxtn.Model, data: Dataset, args: argparse.Namespace) -> np.ndarray:
    """The test scores after Riemannian SGD from the weights of `model`."""
    phi = np.asarray(model.embedding(data.x)).swapaxes(1, 2)
    phi_test = np.asarray(model.embedding(data.x_test)).swapaxes(1, 2)
    chain = jaxtn.analysis.label_chain(model.network.tensors(), 1)
    rng = np.random.default_rng(0)
    for batch_indices in rng.integers(len(data.y), size=(args.steps, SGD_BATCH_SIZE)):
        chain = take_riemannian_step(chain, phi[:, batch_indices], data.y[batch_indices], args.rate)
    return compute_left_environments(chain, phi_test)[-1][:, 0]


METHODS = {"epochs, then cycles of sweeps": run_epochs_and_sweeps, "Riemannian SGD": run_riemannian_sgd}


def main() -> None:
    parser = common.create_parser(__doc__)
    for name, default in DEFAULT_OPTIONS.items():
        parser.add_argument(f"--{name}", type=type(default), default=default, help=f"default: {default}")
    args = parser.parse_args()
    data = generate_dataset(args.task)
    initial_model = initialize_random_model(data.x, data.y, args.bond, args.energy, seed=0)
    rows = []
    for name, run_method in METHODS.items():
        start_time = time.perf_counter()
        auc = roc_auc_score(data.y_test, run_method(initial_model, data, args))
        rows.append([name, f"{auc:.3f}", f"{time.perf_counter() - start_time:.0f} s"])
    print(common.format_markdown_table(["Method", "Test AUC", "Time"], rows))


if __name__ == "__main__":
    main()
