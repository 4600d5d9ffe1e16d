"""Time exact explanations of 1,000 rows of 30 columns, beside shap's model-agnostic explainer (pip install shap).

shap explains a few rows with its defaults, after one row that compiles its code, and its time is scaled to all rows.
"""

import time
from collections.abc import Callable

import numpy as np
import shap
from common import create_parser
from sklearn.datasets import make_friedman1

import jaxtn

TRAINING_ROW_COUNT = 2000
EXPLAINED_ROW_COUNT = 1000
COLUMN_COUNT = 30
BACKGROUND_ROW_COUNT = 100
"""The default size of shap's background sample."""


def measure_seconds(function: Callable[..., object], *arguments: object) -> float:
    start_time = time.perf_counter()
    function(*arguments)
    return time.perf_counter() - start_time


def main() -> None:
    parser = create_parser(__doc__)
    parser.add_argument("--shap-rows", type=int, default=20, help="the rows that shap explains (default: 20)")
    args = parser.parse_args()
    x, y = make_friedman1(TRAINING_ROW_COUNT + EXPLAINED_ROW_COUNT, COLUMN_COUNT, noise=1, random_state=0)
    x_train, x_test = np.split(x, [TRAINING_ROW_COUNT])
    model, _ = jaxtn.fit_regressor(x_train, y[:TRAINING_ROW_COUNT])
    print(model)

    first_seconds = measure_seconds(jaxtn.analysis.compute_shapley_values, model, x_test)
    exact_seconds = measure_seconds(jaxtn.analysis.compute_shapley_values, model, x_test)
    sobol_seconds = measure_seconds(jaxtn.analysis.compute_sobol_indices, model)
    explainer = shap.Explainer(lambda rows: jaxtn.predict(model, rows), x_train[:BACKGROUND_ROW_COUNT], seed=0)
    explainer(x_test[:1])
    shap_seconds = measure_seconds(explainer, x_test[: args.shap_rows]) * EXPLAINED_ROW_COUNT / args.shap_rows

    print("| Method | Seconds | Speedup over shap |\n|---|---|---|")
    print(f"| shap's {type(explainer).__name__}, scaled from {args.shap_rows} rows | {shap_seconds:.1f} | |")
    print(f"| Shapley values, with compilation | {first_seconds:.2f} | {shap_seconds / first_seconds:.0f} |")
    print(f"| Shapley values | {exact_seconds:.2f} | {shap_seconds / exact_seconds:.0f} |")
    print(f"| Sobol indices | {sobol_seconds:.2f} | |")


if __name__ == "__main__":
    main()
