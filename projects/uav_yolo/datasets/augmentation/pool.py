"""The source pixels that the device can read."""

from collections.abc import Sequence

import numpy as np
import torch

from uav_yolo.datasets.augmentation.filters import Filter
from uav_yolo.datasets.store import ImageStore
from uav_yolo.device import get_free_memory, upload

MAX_RESIDENT_FRACTION = 0.25
"""The store is kept on a GPU if it takes no more than this fraction of the free memory."""


def fits_on_device(store: ImageStore, device: torch.device) -> bool:
    return store.nbytes <= MAX_RESIDENT_FRACTION * get_free_memory(device)


class PixelPool:
    """One (total, 3) tensor: the whole store if it is `resident`, then a buffer for one batch's streamed regions."""

    def __init__(self, store: ImageStore, batch_size: int, device: torch.device, resident: bool) -> None:
        self._store = store
        self._resident = resident
        self._buffer_start = len(store.pixels) if resident else 0
        buffer_length = 4 * batch_size * int(store.sizes.prod(axis=1).max())
        self.pixels = torch.empty((self._buffer_start + buffer_length, 3), dtype=torch.uint8, device=device)
        if resident:
            for index, start in enumerate(store.starts[:-1]):
                self._write_pixels(store[index].reshape(-1, 3), start)

    def load_regions(
        self, sources: np.ndarray, regions: np.ndarray, filters: Sequence[Sequence[Filter]]
    ) -> tuple[np.ndarray, np.ndarray]:
        """Make `regions` of the (batch, 4) source images readable, after their output's filters, until the next call.

        Returns `start` and `pitch`, such that a source's pixel x, y is at `start + y * pitch + x`.
        """
        starts, pitches = self._store.starts[sources], self._store.sizes[sources, 0]
        crops, buffer_end = [], self._buffer_start
        for output_index, output_filters in enumerate(filters):
            if self._resident and not output_filters:
                continue
            images = {source: self._store[source] for source in sources[output_index]}
            for apply_filter in output_filters:
                images = {source: apply_filter(image) for source, image in images.items()}
            for tile_index, (left, top, right, bottom) in enumerate(regions[output_index]):
                image = images[sources[output_index, tile_index]]
                crops.append(image[top:bottom, left:right].reshape(-1, 3))
                pitches[output_index, tile_index] = right - left
                starts[output_index, tile_index] = buffer_end - top * (right - left) - left
                buffer_end += len(crops[-1])
        if crops:
            self._write_pixels(np.concatenate(crops), self._buffer_start)
        return starts, pitches

    def _write_pixels(self, pixels: np.ndarray, start: int) -> None:
        self.pixels[start : start + len(pixels)] = upload(pixels, self.pixels.device)
