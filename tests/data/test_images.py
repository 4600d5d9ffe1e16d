import numpy as np
import pytest

import jaxtn
from jaxtn.data.schema import infer_schema


def infer_layout(x, layout=None):
    return infer_schema(x, layout, allow_resampling=True)[1]


def make_noise(*shape):
    return np.random.default_rng(0).random(shape)


@pytest.mark.parametrize(("scales", "offsets"), [([255, 255, 1], 0), (1, [0, 0, 300])])
def test_channels_in_different_units_have_their_own_scalings(scales, offsets):
    layout = infer_layout(make_noise(20, 4, 4, 3) * scales + offsets)
    assert layout.get_scaling_groups((4, 4, 3))[1, 2].tolist() == [0, 1, 2]


def test_color_channels_share_a_scaling():
    assert infer_layout(make_noise(20, 6, 6, 4) * [255, 200, 90, 0] + [0, 0, 0, 255]) == jaxtn.Image()


def test_series_in_different_units_need_a_layout():
    x = make_noise(50, 20, 3) * [300, 3, 0.1]
    for array in (x, x.swapaxes(1, 2)):
        with pytest.raises(ValueError, match=r"layout=jaxtn\.Series"):
            infer_layout(array)
    assert infer_layout(x, jaxtn.Image()) == jaxtn.Image()


@pytest.mark.parametrize("shape", [(3, 32, 32), (1, 28, 28), (3, 20, 30), (8, 16, 16)])
def test_channels_first_images_are_rejected(shape):
    with pytest.raises(ValueError, match="moveaxis"):
        infer_layout(make_noise(2, *shape))
