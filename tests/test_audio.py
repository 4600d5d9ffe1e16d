import jax
import numpy as np
import pytest
from oracles import assert_close

import jaxtn


def test_log_mel_locates_a_tone_at_any_amplitude():
    wave = np.sin(2 * np.pi * 1000 * np.arange(5000) / 8000)
    frames = jaxtn.audio.log_mel(wave, 8000)
    band_centers = 700 * (10 ** (np.linspace(0, 2595 * np.log10(1 + 4000 / 700), 18)[1:-1] / 2595) - 1)
    assert frames.shape == ((5000 - 512) // 256 + 1, 16)
    assert set(frames.argmax(1)) == {np.abs(band_centers - 1000).argmin()}
    assert_close(jaxtn.audio.log_mel(np.int16(30_000 * wave), 8000), frames, 1e-2)
    assert_close(jax.jit(lambda wave: jaxtn.audio.log_mel(wave, 8000))(wave), frames, 1e-2)


@pytest.mark.parametrize(("shape", "axis"), [((2, 5000), 0), ((5000, 2), 1)])
def test_stereo_error_names_the_channel_axis(shape, axis):
    with pytest.raises(ValueError, match=rf"wave\.mean\({axis}\)"):
        jaxtn.audio.log_mel(np.ones(shape), 8000)


def test_only_trailing_nan_is_padding():
    wave = np.sin(np.arange(5000))
    padded = np.pad(wave, (0, 2000), constant_values=np.nan)
    np.testing.assert_array_equal(jaxtn.audio.log_mel(padded, 8000), jaxtn.audio.log_mel(wave, 8000))
    with pytest.raises(ValueError, match="must be finite"):
        jaxtn.audio.log_mel(padded[::-1], 8000)
