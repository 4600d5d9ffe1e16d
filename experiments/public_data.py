"""Loaders for the public tables and signals that docs/results.md lists. Each gives `(x, y, x_test, y_test)` splits."""

import functools
import io
import tarfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy.io import wavfile
from sklearn.model_selection import train_test_split

import jaxtn

Splits = list[tuple[Any, np.ndarray, Any, np.ndarray]]
"""`x` and `x_test` are data frames, arrays, or lists of series."""
Loader = Callable[[Path], Splits]

RANDOM_SPLIT_COUNT = 5
LETTER_TRAINING_ROW_COUNT = 16_000
SPOKEN_DIGIT_TEST_RECORDINGS = 5
"""For each speaker and digit, the recordings with a lower index are the test set."""


def split_randomly(table: pd.DataFrame, target_column: str | int) -> Splits:
    x = table.drop(columns=target_column)
    y = table[target_column].to_numpy()
    splits = []
    for seed in range(RANDOM_SPLIT_COUNT):
        x_train, x_test, y_train, y_test = train_test_split(x, y, test_size=0.2, random_state=seed)
        splits.append((x_train, y_train, x_test, y_test))
    return splits


def load_letter(directory: Path) -> Splits:
    table = pd.read_csv(directory / "tabular/letter-recognition.data.gz", header=None)
    x = table.drop(columns=0)
    y = table[0].to_numpy()
    boundary = LETTER_TRAINING_ROW_COUNT
    return [(x[:boundary], y[:boundary], x[boundary:], y[boundary:])]


def load_adult(directory: Path) -> Splits:
    def read_file(name: str, skipped_line_count: int) -> tuple[pd.DataFrame, np.ndarray]:
        table = pd.read_csv(directory / "tabular" / name, header=None, skiprows=skipped_line_count)
        return table.drop(columns=14), table[14].str.strip(" .").to_numpy()

    x, y = read_file("adult.data.gz", skipped_line_count=0)
    x_test, y_test = read_file("adult.test.gz", skipped_line_count=1)
    return [(x, y, x_test, y_test)]


def load_car(directory: Path) -> Splits:
    return split_randomly(pd.read_csv(directory / "tabular/car.data", header=None), 6)


def load_penguins(directory: Path) -> Splits:
    return split_randomly(pd.read_csv(directory / "tabular/penguins.csv"), "species")


def load_airfoil(directory: Path) -> Splits:
    return split_randomly(pd.read_table(directory / "tabular/airfoil_self_noise.dat", header=None), 5)


def load_housing(directory: Path) -> Splits:
    return split_randomly(pd.read_csv(directory / "tabular/housing.csv.gz"), "median_house_value")


def load_bike(directory: Path) -> Splits:
    """`casual` and `registered` sum to the target. `instant` and `dteday` identify the row."""
    table = pd.read_csv(directory / "tabular/bike-hour.csv.gz")
    return split_randomly(table.drop(columns=["instant", "dteday", "casual", "registered"]), "cnt")


def load_wine(directory: Path) -> Splits:
    return split_randomly(pd.read_csv(directory / "tabular/winequality-white.csv.gz", sep=";"), "quality")


def load_ucr(name: str, directory: Path) -> Splits:
    train = np.loadtxt(directory / f"timeseries/{name}_TRAIN.tsv")
    test = np.loadtxt(directory / f"timeseries/{name}_TEST.tsv")
    return [(train[:, 1:], train[:, 0], test[:, 1:], test[:, 0])]


def read_ts_file(path: Path) -> tuple[list[np.ndarray], np.ndarray]:
    """The series `(time, channel)` and the labels in a file of the UEA archive."""
    series = []
    labels = []
    for line in path.read_text().split("@data")[1].split():
        *channels, label = line.split(":")
        series.append(np.array([channel.split(",") for channel in channels], float).T)
        labels.append(label)
    return series, np.array(labels)


def load_uea(name: str, directory: Path) -> Splits:
    x, y = read_ts_file(directory / f"timeseries/{name}_TRAIN.ts")
    x_test, y_test = read_ts_file(directory / f"timeseries/{name}_TEST.ts")
    return [(x, y, x_test, y_test)]


def load_spoken_digits(directory: Path) -> Splits:
    spectrograms: dict[str, list[Any]] = {"train": [], "test": []}
    labels: dict[str, list[str]] = {"train": [], "test": []}
    with tarfile.open(directory / "audio/fsdd.tar.gz") as archive:
        for member in archive:
            if not member.name.endswith(".wav"):
                continue
            digit, _, index = Path(member.name).stem.split("_")
            sample_rate, wave = wavfile.read(io.BytesIO(archive.extractfile(member).read()))
            split = "test" if int(index) < SPOKEN_DIGIT_TEST_RECORDINGS else "train"
            spectrograms[split].append(jaxtn.audio.log_mel(wave, sample_rate))
            labels[split].append(digit)
    return [(spectrograms["train"], np.array(labels["train"]), spectrograms["test"], np.array(labels["test"]))]


TABLES: dict[str, Loader] = {"letter": load_letter, "adult": load_adult, "car": load_car, "penguins": load_penguins}
REGRESSIONS: dict[str, Loader] = {
    "airfoil": load_airfoil,
    "housing": load_housing,
    "bike": load_bike,
    "wine": load_wine,
}
SIGNALS: dict[str, Loader] = {
    **{name: functools.partial(load_ucr, name) for name in ("ItalyPowerDemand", "ECG200", "GunPoint")},
    **{name: functools.partial(load_uea, name) for name in ("BasicMotions", "JapaneseVowels")},
    "spoken digits": load_spoken_digits,
}
