"""A small audio front end."""

from __future__ import annotations

import functools

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from jaxtn.data.signals import compute_lengths
from jaxtn.numerics.arrays import is_traced, safe_divide
from jaxtn.numerics.products import dot
from jaxtn.runtime.compilation import jit

_POWER_FLOOR = 1e-6
"""Power below this fraction of the recording's maximum counts as silence. Lower values admit more background noise."""
_MEL_BREAK_FREQUENCY = 700
"""In hertz. The mel scale is proportional to `log(1 + frequency / 700)`."""


def _compute_mel_filters(band_count: int, window_size: int, sample_rate: float) -> np.ndarray:
    """Triangular filters `(frequency, band)` that are evenly spaced on the mel scale."""
    max_mel = np.log1p(sample_rate / 2 / _MEL_BREAK_FREQUENCY)
    edges = _MEL_BREAK_FREQUENCY * np.expm1(np.linspace(0, max_mel, band_count + 2))
    frequencies = np.fft.rfftfreq(window_size, 1 / sample_rate)
    filters = [np.interp(frequencies, edges[band : band + 3], [0, 1, 0]) for band in range(band_count)]
    return np.stack(filters, 1)


@functools.partial(jit, static_argnums=(2, 3, 4, 5))
def _compute_log_mel(
    wave: Array, frame_count: Array, sample_rate: float, band_count: int, window_size: int, hop_size: int
) -> Array:
    """`(frame, band)` for a zero-padded `wave`. Frames from `frame_count` on are set to silence."""
    wave = safe_divide(wave, jnp.abs(wave).max())
    frame_starts = np.arange(0, len(wave) - window_size + 1, hop_size)
    hann_window = np.hanning(window_size + 1)[None, :-1].astype(wave.dtype)
    frames = wave[frame_starts[:, None] + np.arange(window_size)] * hann_window
    spectrogram = jnp.abs(jnp.fft.rfft(frames)) ** 2
    filters = jnp.asarray(_compute_mel_filters(band_count, window_size, sample_rate), wave.dtype)
    power = dot(spectrogram, filters)
    is_valid_frame = jnp.arange(len(frame_starts))[:, None] < frame_count
    power = jnp.where(is_valid_frame, power, 0)
    return jnp.log(safe_divide(power, power.max()) + _POWER_FLOOR)


def _remove_padding(wave: np.ndarray) -> np.ndarray:
    """`wave` without trailing NaN. Any other value that is not finite would spread to every frame."""
    wave = wave[: compute_lengths(wave[None, :, None])[0]]
    if not len(wave) or not np.isfinite(wave).all():
        raise ValueError("wave must be finite, apart from trailing NaN padding. Interpolate its missing samples.")
    return wave


def log_mel(
    wave: ArrayLike, sample_rate: float, *, bands: int = 16, window: float = 0.064, hop: float = 0.032
) -> Array | np.ndarray:
    """The log-mel spectrogram of one recording, relative to its maximum power, so that volume does not matter.

    A list of these is a `Series`. It works under `jit` and `vmap`; on the host, recordings of
    different lengths reuse a few compiled programs.

    Args:
        wave: `(samples,)`, of any real dtype and scale. On the host, trailing NaN is padding.
        sample_rate: In hertz.
        bands: The number of mel bands, from 0 to half the sample rate.
        window: The length of a frame in seconds.
        hop: The seconds from one frame to the next.

    Returns:
        `(frames, bands)`, in float32: a NumPy array on the host, or a JAX array when traced.
    """
    window_size = round(window * sample_rate)
    hop_size = round(hop * sample_rate)
    if np.ndim(wave) != 1 or not np.size(wave):
        channel_axis = np.argmin(np.shape(wave)) if np.ndim(wave) == 2 else 1
        raise ValueError(
            f"wave must have shape (samples,), not {np.shape(wave)}. "
            f"For the channels of one recording, pass wave.mean({channel_axis}). For a batch, call it on each."
        )
    if bands < 1 or hop_size < 1 or window_size < 2 * bands:
        raise ValueError(f"window={window} and hop={hop} at {sample_rate} Hz are too short for {bands} bands.")

    if not is_traced(wave):
        wave = _remove_padding(np.asarray(wave))
    length = np.size(wave)
    frame_count = max(length - window_size, 0) // hop_size + 1
    padded_length = max(length, window_size)
    if not is_traced(wave):
        padded_length = 2 ** (padded_length - 1).bit_length()  # One compiled program for each power of two.

    xp = jnp if is_traced(wave) else np
    wave = xp.asarray(wave, xp.float32)
    padded_wave = xp.pad(wave - wave.mean(), (0, padded_length - length))
    spectrogram = _compute_log_mel(padded_wave, frame_count, sample_rate, bands, window_size, hop_size)
    return xp.asarray(spectrogram)[:frame_count]
