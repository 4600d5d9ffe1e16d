import jax
import numpy as np
import pytest
from oracles import compute_error_rate

import jaxtn
from jaxtn.augment import Shift


@pytest.mark.end_to_end
def test_augmentation_precedes_pooling_and_trains_invariance(digits):
    x, x_test = (np.pad(images.repeat(2, 1).repeat(2, 2), [(0, 0), (2, 2), (2, 2)]) for images in digits[::2])
    shifted_images = np.asarray(Shift(2)(jax.random.key(1), x_test))
    settings = {"epochs": 30, "max_bond": 12}
    layout = jaxtn.Image(pool=2)
    plain, _ = jaxtn.fit_classifier(x, digits[1], layout=layout, **settings)
    augmented, _ = jaxtn.fit_classifier(x, digits[1], layout=layout, augment=Shift(2), **settings)
    assert len(jaxtn.bond_dims(plain)) == 100
    assert (
        compute_error_rate(augmented, shifted_images, digits[3])
        < compute_error_rate(plain, shifted_images, digits[3]) / 2
    )
