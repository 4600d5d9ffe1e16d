"""jaxtn's defaults beside scikit-learn's on public tables and signals: the error in percent, or R², and the time."""

import sys
import time
from pathlib import Path

import common
import numpy as np
import public_data
from sklearn import compose, ensemble, impute, metrics, neighbors, pipeline, preprocessing, svm
from sklearn.base import BaseEstimator

import jaxtn
from jaxtn.sklearn import TensorNetworkClassifier, TensorNetworkRegressor

LOADERS = public_data.TABLES | public_data.REGRESSIONS | public_data.SIGNALS


def create_preprocessor() -> compose.ColumnTransformer:
    text_columns = compose.make_column_selector(dtype_exclude="number")
    one_hot = preprocessing.OneHotEncoder(handle_unknown="ignore", sparse_output=False)
    numeric_pipeline = pipeline.make_pipeline(impute.SimpleImputer(), preprocessing.StandardScaler())
    return compose.make_column_transformer((one_hot, text_columns), remainder=numeric_pipeline)


def create_baselines(is_regression: bool) -> list[BaseEstimator]:
    if not is_regression:
        return [ensemble.HistGradientBoostingClassifier(random_state=0), svm.SVC(), neighbors.KNeighborsClassifier(1)]
    scaled_svm = compose.TransformedTargetRegressor(svm.SVR(), transformer=preprocessing.StandardScaler())
    return [ensemble.HistGradientBoostingRegressor(random_state=0), scaled_svm, neighbors.KNeighborsRegressor(1)]


def evaluate_estimator(estimator: BaseEstimator, splits: public_data.Splits, is_regression: bool) -> str:
    """A table cell with the mean score and time over `splits`."""
    start_time = time.perf_counter()
    scores = []
    for x, y, x_test, y_test in splits:
        predictions = estimator.fit(x, y).predict(x_test)
        scores.append(metrics.r2_score(y_test, predictions) if is_regression else np.mean(predictions != y_test))
    seconds = (time.perf_counter() - start_time) / len(splits)
    score_format = ".3f" if is_regression else ".2%"
    return f"{np.mean(scores):{score_format}} ({seconds:.1f} s)"


def flatten_series(model: jaxtn.Model, x: object) -> np.ndarray:
    """`(n, value)`: the series, stretched to their median training length."""
    stretching = jaxtn.Series(window=1, length=model.embedding.layout.length)
    return stretching.samples_to_sites(jaxtn.encode(model, x)).T


def evaluate_dataset(name: str, directory: Path) -> common.TableRow:
    splits = LOADERS[name](directory)
    is_regression = name in public_data.REGRESSIONS
    is_signal = name in public_data.SIGNALS
    estimator_type = TensorNetworkRegressor if is_regression else TensorNetworkClassifier
    estimator = estimator_type(layout=jaxtn.Series() if is_signal else None)
    row = [name, evaluate_estimator(estimator, splits, is_regression)]

    baselines = create_baselines(is_regression)
    if is_signal:  # The baselines get the series at the same common length, flattened.
        x, y, x_test, y_test = splits[0]
        splits = [(flatten_series(estimator.model_, x), y, flatten_series(estimator.model_, x_test), y_test)]
    else:
        baselines = [pipeline.make_pipeline(create_preprocessor(), baseline) for baseline in baselines]
    return row + [evaluate_estimator(baseline, splits, is_regression) for baseline in baselines]


def main() -> None:
    parser = common.create_parser(__doc__)
    parser.add_argument("names", nargs="*", default=list(LOADERS), help=f"of: {', '.join(LOADERS)}")
    args = parser.parse_args()
    if args.data is None:
        parser.error("pass --data, or set JAXTN_DATA; docs/results.md lists the files")
    rows = []
    for name in args.names:
        row = evaluate_dataset(name, args.data)
        print(*row, file=sys.stderr)
        rows.append(row)
    print(common.format_markdown_table(["Data", "jaxtn", "Gradient boosting", "RBF SVM", "Nearest neighbour"], rows))


if __name__ == "__main__":
    main()
