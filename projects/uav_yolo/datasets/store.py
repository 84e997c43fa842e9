"""A split's images, decoded and scaled once."""

import errno
import hashlib
import io
import os
import shutil
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from weakref import WeakValueDictionary

import numpy as np
from filelock import FileLock

from uav_yolo.core.cache import get_cache_directory
from uav_yolo.core.errors import UserError
from uav_yolo.core.files import atomic_write, remove_temporary_files
from uav_yolo.core.images import read_image
from uav_yolo.core.letterbox import compute_resized_size, resize_long_side
from uav_yolo.core.terminal import track_progress
from uav_yolo.datasets.table import BoxTable

MEMORY_BUDGET = 256 << 20
"""A larger store is a memory-mapped file, which all ranks and runs share and the system can page out."""
MAX_DISK_FRACTION = 0.5
"""Cache files are evicted once they take more than this fraction of the space that would be free without them."""
DECODING_BUFFER_SIZE = 64
DECODING_VERSION = 3
"""Incremented whenever `read_image` returns other pixels for a file, which invalidates the cache."""
_DIGEST_LENGTH = 20
_DIGEST_PATTERN = "[0-9a-f]" * _DIGEST_LENGTH

_mapped_files: WeakValueDictionary[Path, np.memmap] = WeakValueDictionary()


class ImageStore:
    """BGR pixels of every image at long side `imgsz`, one after another without padding.

    Attributes:
        sizes: (n, 2) width and height of the scaled images.
        starts: (n + 1,) where each image begins in `pixels`.
        pixels: (total, 3) uint8.
    """

    def __init__(self, table: BoxTable, imgsz: int) -> None:
        self._files = table.images
        self._imgsz = imgsz
        self.sizes = np.array([compute_resized_size(w, h, imgsz) for w, h in table.sizes.tolist()]).reshape(-1, 2)
        self.starts = np.concatenate([[0], self.sizes.prod(axis=1).cumsum()])
        self.nbytes = int(self.starts[-1]) * 3
        self.pixels = (self._load_into_memory() if self.nbytes <= MEMORY_BUDGET else self._map_cache_file()).reshape(
            -1, 3
        )

    def __getitem__(self, index: int) -> np.ndarray:
        width, height = self.sizes[index]
        return self.pixels[self.starts[index] : self.starts[index + 1]].reshape(height, width, 3)

    def _load_into_memory(self) -> np.ndarray:
        pixels = io.BytesIO()
        self._decode_into(pixels.write)
        return np.frombuffer(pixels.getvalue(), np.uint8)

    def _map_cache_file(self) -> np.ndarray:
        directory = get_cache_directory() / _compute_digest([self._imgsz, *(file.resolve() for file in self._files)])
        file_states = [(stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns) for stat in map(Path.stat, self._files)]
        path = directory / f"{_compute_digest([DECODING_VERSION, file_states])}.bgr"
        # The file appears atomically, so reading needs no lock, and a read-only cache is usable.
        with suppress(FileNotFoundError, ValueError):
            return self._map_file(path)
        try:
            directory.mkdir(parents=True, exist_ok=True)
            with FileLock(directory / "lock"):
                if not path.is_file() or path.stat().st_size != self.nbytes:
                    remove_temporary_files(directory)
                    for outdated in directory.glob("*.bgr"):
                        outdated.unlink()
                    _evict_cache_files(self.nbytes)
                    self._write_cache_file(path)
                return self._map_file(path)
        except OSError as error:
            if error.errno not in (errno.EROFS, errno.EACCES, errno.EPERM):
                raise
            raise UserError(
                f"The decoded images are not in {get_cache_directory()}, which cannot be written ({error.strerror}). "
                "Set UAV_YOLO_CACHE to a writable directory."
            ) from error

    def _map_file(self, path: Path) -> np.ndarray:
        """Raises `ValueError` if the file is truncated."""
        pixels = _mapped_files[path] = np.memmap(path, np.uint8, mode="r", shape=(self.nbytes,))
        # Eviction orders by this time, since many file systems record no access time.
        with suppress(OSError):
            os.utime(path)
        return pixels

    def _write_cache_file(self, path: Path) -> None:
        if shutil.disk_usage(path.parent).free < self.nbytes:
            raise UserError(
                f"The decoded images need {self.nbytes / 1e9:.1f} GB in {get_cache_directory()}, which has less free. "
                "Empty that directory, or set UAV_YOLO_CACHE to one on a larger disk."
            )
        with atomic_write(path) as temporary_path, temporary_path.open("wb") as file:
            self._decode_into(file.write)

    def _decode_into(self, write: Callable[[bytes], object]) -> None:
        with ThreadPoolExecutor(min(os.process_cpu_count() or 1, 16)) as pool:
            # The buffer is bounded, so that a slow disk never has the whole set waiting in memory.
            images = pool.map(self._decode, self._files, buffersize=DECODING_BUFFER_SIZE)
            for image in track_progress(images, "Decoding images", len(self._files)):
                write(image)

    def _decode(self, file: Path) -> bytes:
        return resize_long_side(read_image(file), self._imgsz).tobytes()


def _evict_cache_files(new_file_size: int) -> None:
    """Delete the least recently used files, until the rest and a new one are within `MAX_DISK_FRACTION`."""
    file_stats = {}
    for path in get_cache_directory().glob(f"{_DIGEST_PATTERN}/{_DIGEST_PATTERN}.bgr"):
        with suppress(FileNotFoundError):
            file_stats[path] = path.stat()
    cached_size = sum(stat.st_size for stat in file_stats.values())
    free_size = shutil.disk_usage(get_cache_directory()).free
    max_size = MAX_DISK_FRACTION * (free_size + cached_size)
    # Deleting a file that this run has mapped would free nothing, and the next run would decode it again.
    candidates = [path for path in file_stats if path not in _mapped_files]
    if new_file_size > free_size + sum(file_stats[path].st_size for path in candidates):
        return
    for path in sorted(candidates, key=lambda path: file_stats[path].st_mtime_ns):
        if cached_size + new_file_size <= max_size:
            return
        # Another run keeps the pixels that it has mapped. One that holds the lock has yet to map them.
        with suppress(OSError), FileLock(path.with_name("lock"), blocking=False):
            remove_temporary_files(path.parent)
            path.unlink()
            cached_size -= file_stats[path].st_size


def _compute_digest(parts: list) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:_DIGEST_LENGTH]
