"""Two problems in the plane, with the decision boundary for several local dimensions of the paper's feature map."""

import common
import matplotlib.pyplot as plt
import numpy as np

import jaxtn

LOCAL_DIMS = (2, 3, 6, 10)


def sample_gaussians(rng: np.random.Generator, y: np.ndarray) -> np.ndarray:
    standard_deviations = np.array([[1.0, 0.5], [0.5, 1.0]])[y]
    return rng.normal(size=(len(y), 2)) * standard_deviations + y[:, None]


def sample_spiral(rng: np.random.Generator, y: np.ndarray) -> np.ndarray:
    radius = np.sqrt(rng.random(len(y)))
    angle = 3 * np.pi * radius + np.pi * y
    points = radius[:, None] * np.stack([np.cos(angle), np.sin(angle)], 1)
    return points + 0.03 * rng.normal(size=(len(y), 2))


PROBLEMS = {"gaussians": sample_gaussians, "spiral": sample_spiral}


def main() -> None:
    args = common.create_parser(__doc__).parse_args()
    rng = np.random.default_rng(0)
    y = np.arange(1000) % 2
    figure, axes = plt.subplots(len(PROBLEMS), len(LOCAL_DIMS), figsize=(13, 6.4), layout="constrained")
    for (name, sample_points), panels in zip(PROBLEMS.items(), axes, strict=True):
        x = sample_points(rng, y)
        x_test = sample_points(rng, y)
        for local_dim, panel in zip(LOCAL_DIMS, panels, strict=True):
            model, _ = jaxtn.fit_classifier(x, y, features=jaxtn.Spin(local_dim), scaling=jaxtn.Range())
            error_rate = common.compute_error_rate(model, x_test, y)
            jaxtn.plot.decision_boundary(model, x, y, panel)
            panel.set_title(f"{name}, d = {local_dim}: error {error_rate:.1%}")
    figure.savefig(common.prepare_output_path(args, "toys.png"), dpi=70)


if __name__ == "__main__":
    main()
