"""R² of the default regressor on a noisy linear target, as rows are added, beside that of linear regression."""

import sys

import common
import numpy as np
from sklearn.linear_model import LinearRegression
from sklearn.metrics import r2_score

import jaxtn

TEST_ROW_COUNT = 5000
RELEVANT_COLUMN_COUNT = 4


def evaluate_width(column_count: int, row_counts: list[int]) -> common.TableRow:
    rng = np.random.default_rng(column_count)
    x = rng.normal(size=(max(row_counts) + TEST_ROW_COUNT, column_count))
    y = x[:, :RELEVANT_COLUMN_COUNT].sum(1) + 2 * rng.normal(size=len(x))
    x_test = x[-TEST_ROW_COUNT:]
    y_test = y[-TEST_ROW_COUNT:]
    cells = [str(column_count)]
    for row_count in row_counts:
        model, _ = jaxtn.fit_regressor(x[:row_count], y[:row_count])
        linear_score = LinearRegression().fit(x[:row_count], y[:row_count]).score(x_test, y_test)
        cells.append(f"{r2_score(y_test, jaxtn.predict(model, x_test)):.3f} ({linear_score:.3f})")
    print(*cells, file=sys.stderr)
    return cells


def main() -> None:
    parser = common.create_parser(__doc__)
    parser.add_argument("--columns", type=int, nargs="+", default=[8, 64, 128])
    parser.add_argument("--rows", type=int, nargs="+", default=[250, 1000, 2000, 3999, 4000, 8000])
    args = parser.parse_args()
    rows = [evaluate_width(column_count, args.rows) for column_count in args.columns]
    print(common.format_markdown_table(["Columns", *(f"{count:,} rows" for count in args.rows)], rows))


if __name__ == "__main__":
    main()
