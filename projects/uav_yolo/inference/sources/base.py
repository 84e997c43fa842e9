"""The interface between `Detector` and an image, whether in memory or on disk."""

from typing import NamedTuple, Protocol

import numpy as np

type Window = tuple[int, int, int, int]
"""`left, top, right, bottom` in the pixels of an image."""


class View(NamedTuple):
    """One input of the network: a window of an image, resized.

    Attributes:
        size: The width and height that `window` is resized to.
        min_bilinear_factor: A stronger reduction than this is anti-aliased, as in `core.letterbox.resize_image`.
        overlap: For a tile, the minimum number of input pixels that it shares with each neighbour.
        pass_index: 1 for full-resolution tiles that are added to a pass at another scale.
    """

    window: Window
    size: tuple[int, int]
    min_bilinear_factor: float
    overlap: int = 0
    pass_index: int = 0

    @property
    def window_size(self) -> tuple[int, int]:
        left, top, right, bottom = self.window
        return right - left, bottom - top

    @property
    def factors(self) -> tuple[float, float]:
        """Input pixels per image pixel, along x and y."""
        return self.size[0] / self.window_size[0], self.size[1] / self.window_size[1]


class ImageSource(Protocol):
    """An image that any number of threads may read in windows.

    Attributes:
        source: The path of its file, if it has one.
        is_georeferenced: Whether it is a map, whose extent is arbitrary, and not a camera's frame.
        ground_resolution: Metres per pixel along x and y, if its metadata gives them.
    """

    width: int
    height: int
    source: str | None
    is_georeferenced: bool
    ground_resolution: tuple[float, float] | None

    def read_view(self, view: View) -> np.ndarray | None:
        """The view's BGR bytes, or None if it holds no data."""
