"""Pillow's pixel limit is below what phones and survey cameras write, and has no per-call setting."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

from PIL import Image

_lock = threading.RLock()


@contextmanager
def suspend_pillow_limit() -> Iterator[int | None]:
    """Yield the limit, which is restored afterwards. Other threads wait, so keep the block short."""
    with _lock:
        original_limit, Image.MAX_IMAGE_PIXELS = Image.MAX_IMAGE_PIXELS, None
        try:
            yield original_limit
        finally:
            Image.MAX_IMAGE_PIXELS = original_limit
