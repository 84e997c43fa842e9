"""The digests in the names of a run's directory and score files.

Stored runs are found by these digests, so the serialisation here is a file format and must not change.
"""

import hashlib
import json
import zlib
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import TYPE_CHECKING

from uav_yolo.core.configs import find_recipe
from uav_yolo.datasets.reading import open_dataset

if TYPE_CHECKING:
    from mmengine.config import Config

    from uav_yolo.training.run_config import RunConfig

_READER_THREAD_COUNT = 4
_IGNORED_KEYS = {"custom_imports", "data_root", "env_cfg", "log_level", "log_processor", "visualizer", "work_dir"}


class FingerprintedDataset:
    """A data set that is identified by its content, not by its path."""

    def __init__(self, path: Path) -> None:
        self.path = path.expanduser().absolute()
        self.dataset = open_dataset(path)
        self._digests: dict[str, str] = {}

    def compute_digest(self, split: str, with_angles: bool = False) -> str:
        """The digest of the split's class names, image names, image bytes and annotations.

        Args:
            with_angles: Include the oriented boxes. Negating their angles does not change the enclosing ones.
        """
        if with_angles:
            return _compute_digest([self.compute_digest(split)], self.dataset.read(split).oriented_boxes.tobytes())
        if split not in self._digests:
            table = self.dataset.read(split)
            with ThreadPoolExecutor(_READER_THREAD_COUNT) as pool:
                checksums = list(pool.map(_compute_checksum, table.images))
            arrays = (table.sizes, table.offsets, table.boxes, table.labels, table.crowd)
            self._digests[split] = _compute_digest([table.classes, checksums], *(array.tobytes() for array in arrays))
        return self._digests[split]


def compute_run_digest(config: Config, run_config: RunConfig, data: FingerprintedDataset, is_oriented: bool) -> str:
    """The digest of everything that determines a run's result, except its seed. The device is not included.

    It covers the inputs of `resolve_run_config`, not the resolved config, which has paths and internal keys.

    Args:
        config: The config file that `run_config` was resolved from.
    """
    from uav_yolo.openmmlab.configs import load_config

    options, initial_weights = run_config.options, run_config.load_from
    description = [
        {key: value for key, value in config.to_dict().items() if key not in _IGNORED_KEYS},
        load_config(find_recipe(options.recipe)).to_dict() if options.recipe else None,
        [run_config.epochs, run_config.imgsz, run_config.batch_size, dict(options.cfg_options)],
        [data.compute_digest(split, is_oriented) for split in ("train", data.dataset.validation_split)],
    ]
    if options.pretrained is False:
        description.append("--no-pretrained")
    weights_content = initial_weights.read_bytes() if initial_weights and initial_weights.is_file() else b""
    return _compute_digest(description, weights_content)


def _compute_checksum(path: Path) -> tuple[str, int]:
    return path.name, zlib.crc32(path.read_bytes())


def _compute_digest(description: list, *contents: bytes) -> str:
    text = json.dumps(description, sort_keys=True, default=repr)
    return hashlib.sha256(b"".join([text.encode(), *contents])).hexdigest()[:10]
