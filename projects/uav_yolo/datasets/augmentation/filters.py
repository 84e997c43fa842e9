"""The recipe's rare photometric filters. They apply to a few percent of the source images, so they run on the host."""

from collections.abc import Callable
from functools import partial

import cv2
import numpy as np

Filter = Callable[[np.ndarray], np.ndarray]


def sample_filters(probability: float, rng: np.random.Generator) -> list[Filter]:
    """The filters for one output image: each of the four with the same probability."""
    kernel = int(rng.choice([3, 5, 7]))
    candidates: list[Filter] = [
        lambda image: cv2.blur(image, (kernel, kernel)),
        lambda image: cv2.medianBlur(image, kernel),
        _convert_to_greyscale,
        partial(_apply_clahe, clip_limit=rng.uniform(1, 4)),
    ]
    return [candidate for candidate in candidates if rng.random() < probability]


def _convert_to_greyscale(image: np.ndarray) -> np.ndarray:
    return cv2.cvtColor(cv2.cvtColor(image, cv2.COLOR_BGR2GRAY), cv2.COLOR_GRAY2BGR)


def _apply_clahe(image: np.ndarray, clip_limit: float) -> np.ndarray:
    lab = cv2.cvtColor(image, cv2.COLOR_BGR2LAB)
    lab[..., 0] = cv2.createCLAHE(clip_limit).apply(lab[..., 0])
    return cv2.cvtColor(lab, cv2.COLOR_LAB2BGR)
