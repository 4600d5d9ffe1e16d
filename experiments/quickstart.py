"""Train a classifier and print its accuracy: on scikit-learn's bundled digits, or on a directory of MNIST files."""

import argparse

from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

import jaxtn


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("mnist", nargs="?", help="a directory that holds the four IDX files")
    directory = parser.parse_args().mnist
    if directory is None:
        digits = load_digits()
        x, x_test, y, y_test = train_test_split(digits.images, digits.target, random_state=0)
    else:
        try:
            (x, y), (x_test, y_test) = jaxtn.datasets.mnist(directory, pool=2)
        except (OSError, ValueError) as error:
            parser.error(str(error))
    model, history = jaxtn.fit_classifier(x, y, max_bond=20)
    print(model)
    accuracy = (jaxtn.predict(model, x_test) == y_test).mean()
    print(f"test accuracy {accuracy:.2%}, after {history[-1].seconds:.1f} s")


if __name__ == "__main__":
    main()
