"""Deep pictures in 8 bits. A thermal or 12-bit camera uses a sliver of its file's range."""

import numpy as np
from scipy import ndimage

_SAMPLE_SIDE = 1024
_FENCE = 2  # in spans of the middle 98% of the pixels


def _used_range(levels: np.ndarray, white: float) -> tuple[float, float]:
    """The darkest and brightest of the scene, without the sensor's dead and hot pixels.

    Percentiles alone would also cut off what is sought: a warm person, far away, on cold ground.
    """
    step = max(levels.shape) // _SAMPLE_SIDE + 1
    sample = levels[::step, ::step]
    known = np.isfinite(sample)
    if not known.any():
        return 0, 0
    sample = np.where(known, sample, np.median(sample[known]))
    sample = ndimage.median_filter(sample, 3, axes=(0, 1))[known]  # lone pixels and lines
    low, high = np.percentile(sample, [1, 99])
    # A cluster of bad pixels stands apart, where the lamps of a night scene have every shade.
    shades = np.histogram(sample, 64, (0, white))[0]
    has_every_shade = shades.sum() == sample.size and np.count_nonzero(shades) > 32
    if not has_every_shade and (reach := _FENCE * (high - low)):
        sample = sample[(low - reach <= sample) & (sample <= high + reach)]
    return float(sample.min()), float(sample.max())


def _rounded(levels: np.ndarray) -> np.ndarray:
    return np.nan_to_num(levels).clip(0, 255).round().astype(np.uint8)


def to_bytes(levels: np.ndarray, white: float, plain: np.ndarray | None = None) -> np.ndarray:
    """(H, W) or (H, W, 3) levels of a type whose range ends at `white`, from black to white.

    Args:
        plain: the decoder's own 8 bits, which stand if there is nothing to stretch.
    """
    with np.errstate(over="ignore", invalid="ignore"):  # some files mark "no data" as 3e38
        low, high = _used_range(levels, white)
        scaled = levels * (255 / white)
        in_range = 0 <= low <= high <= white
        fills_range = in_range and high - low > white / 2
        was_bytes = in_range and not (np.abs(scaled - scaled.round()) > 1e-3).any()
        if high > low and not (fills_range or was_bytes):
            return _rounded((levels - low) * (255 / (high - low)))
        return _rounded(scaled) if plain is None else plain
