"""Feature sharing on MNIST: one chain against ten of the same total size, and transfer from digits 0-4 to 5-9."""

import common
import numpy as np

import jaxtn


def compare_with_one_vs_rest(data: common.Dataset) -> str:
    x, y, x_test, y_test = data
    joint_model, _ = jaxtn.fit_classifier(x, y, max_bond=20)
    joint_size = joint_model.network.parameter_count()
    joint_error = common.compute_error_rate(joint_model, x_test, y_test)

    binary_models = [jaxtn.fit_classifier(x, y == digit, max_bond=6)[0] for digit in range(10)]
    binary_size = sum(model.network.parameter_count() for model in binary_models)
    probabilities = [jaxtn.predict_proba(model, x_test)[:, 1] for model in binary_models]
    binary_error = np.mean(np.argmax(probabilities, 0) != y_test)

    rows = [
        ["one chain, bond 20", f"{joint_size:,}", f"{joint_error:.2%}"],
        ["ten one-class chains, bond 6", f"{binary_size:,}", f"{binary_error:.2%}"],
    ]
    return common.format_markdown_table(["Model", "Parameters", "Test error"], rows)


def evaluate_transfer(data: common.Dataset) -> str:
    is_source = data.y < 5
    source_model, _ = jaxtn.fit_classifier(data.x[is_source], data.y[is_source], max_bond=20)
    x_test = data.x_test[data.y_test >= 5]
    y_test = data.y_test[data.y_test >= 5]
    rows = []
    for row_count in (100, 1000, 10_000):
        x = data.x[~is_source][:row_count]
        y = data.y[~is_source][:row_count]
        transferred_model = jaxtn.fit_head(source_model, x, y)
        baseline_model, _ = jaxtn.fit_classifier(x, y, max_bond=20, epochs=20)
        transferred_error = common.compute_error_rate(transferred_model, x_test, y_test)
        baseline_error = common.compute_error_rate(baseline_model, x_test, y_test)
        rows.append([f"{row_count:,}", f"{transferred_error:.2%}", f"{baseline_error:.2%}"])
    header = ["Images of 5-9", "New head on wings from 0-4", "Whole chain, 20 epochs"]
    return common.format_markdown_table(header, rows)


def main() -> None:
    args = common.create_parser(__doc__).parse_args()
    data = common.load_images(args)
    print(compare_with_one_vs_rest(data))
    print(evaluate_transfer(data))


if __name__ == "__main__":
    main()
