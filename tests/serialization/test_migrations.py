import numpy as np
import pytest
import saved_models
from oracles import assert_close

import jaxtn

SAVED_PATHS = sorted(saved_models.MODEL_DIRECTORY.glob("*/*.npz"))


@pytest.mark.parametrize("path", SAVED_PATHS, ids=lambda path: f"{path.parent.name}-{path.stem}")
def test_file_from_an_earlier_version_gives_the_same_outputs(path):
    model = jaxtn.load(path, features=saved_models.compute_cubic_features)
    assert_close(saved_models.compute_outputs(path.stem, model), np.loadtxt(path.with_suffix(".txt")))


def test_version_1_files_get_the_default_loss():
    assert saved_models.load_model("image", 1).head.loss == jaxtn.CrossEntropy()
    assert saved_models.load_model("dates", 1).head.loss == jaxtn.Squared()
