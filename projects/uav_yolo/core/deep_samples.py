"""Converting samples of more than 8 bits to bytes. A narrow range, as thermal cameras write, is stretched."""

import numpy as np

type SampleRange = tuple[float, float]

MAX_MEASURED_SAMPLES = 2**21

# Samples that span less than this fraction of their bit depth's range are stretched.
_NARROW_FRACTION = 0.25
_STRIP_SAMPLES = 2**20


def measure_sample_range(samples: np.ndarray, bit_depth: int | None = None) -> SampleRange:
    """The values that `scale_to_uint8` should map to 0 and 255. Fill values, NaN and outliers have no effect.

    Args:
        samples: An image's colour samples, or a representative subset, in any shape and of any real type.
        bit_depth: The bits that unsigned samples use, if the file declares fewer than their type has.
    """
    # A step of 6n + 1 visits each of up to four interleaved channels.
    step = samples.size // MAX_MEASURED_SAMPLES // 6 * 6 + 1
    subset = samples.flat[::step]
    values, counts = np.unique(subset[np.isfinite(subset)].astype(np.float64), return_counts=True)
    if samples.dtype.kind != "u":
        return _measure_used_range(values, counts, fill_values=()) if len(values) else (0, 1)

    level_count = 2 ** (bit_depth or 8 * samples.itemsize)
    # Shifted by half a step, so that rounding keeps the highest 8 bits.
    full_range = level_count / 512 - 0.5, level_count - level_count / 512 - 0.5
    is_widened_from_bytes = not (values % 257).any() or not (values % 256).any()
    if level_count <= 256 or is_widened_from_bytes:
        return full_range
    low, high = _measure_used_range(values, counts, fill_values=(0, level_count - 1))
    return (low, high) if len(values) > 1 and high - low < _NARROW_FRACTION * level_count else full_range


def scale_to_uint8(samples: np.ndarray, sample_range: SampleRange, *, invert: bool = False) -> np.ndarray:
    """Map `sample_range` linearly to 0 to 255, or with `invert` to 255 to 0, and clip. NaN becomes 0."""
    low, high = sample_range
    scaled = np.empty(samples.shape, np.uint8)
    # Strips bound the memory of the temporary floats.
    strip_length = max(_STRIP_SAMPLES * len(samples) // max(samples.size, 1), 1)
    for start in range(0, len(samples), strip_length):
        strip = samples[start : start + strip_length].astype(np.float64).clip(low, high)
        offsets = high - strip if invert else strip - low
        scaled[start : start + strip_length] = np.nan_to_num(offsets * (255 / (high - low))).round()
    return scaled


def convert_to_uint8(samples: np.ndarray, bit_depth: int | None = None, *, invert: bool = False) -> np.ndarray:
    """Scale a whole image by its own range."""
    return scale_to_uint8(samples, measure_sample_range(samples, bit_depth), invert=invert)


def _measure_used_range(values: np.ndarray, counts: np.ndarray, fill_values: tuple[int, ...]) -> SampleRange:
    """The extremes of the sorted, distinct `values`, which occur `counts` times, without fill values and outliers."""
    if np.count_nonzero(is_data := ~np.isin(values, fill_values)) > 1:
        values, counts = values[is_data], counts[is_data]
    # An undeclared fill value may cover most of an image, but it is only one of the distinct values.
    is_data = _find_inliers(values, np.ones(len(values)), tail_fraction=0.1)
    values, counts = values[is_data], counts[is_data]
    # Defective pixels and resampled borders have many distinct values, but cover little of it.
    values = values[_find_inliers(values, counts, tail_fraction=0.005)]
    return float(values[0]), float(values[-1] if len(values) > 1 else values[0] + max(abs(values[0]), 1))


def _find_inliers(values: np.ndarray, weights: np.ndarray, tail_fraction: float) -> np.ndarray:
    """Mark the values within two spans of the range that remains without `tail_fraction` of the weight at each end.

    Clipping at the quantiles themselves would saturate small warm objects, which are the ones to detect.
    """
    low, high = np.quantile(values, [tail_fraction, 1 - tail_fraction], weights=weights, method="inverted_cdf")
    margin = 2 * (high - low) or np.inf
    return (values >= low - margin) & (values <= high + margin)
