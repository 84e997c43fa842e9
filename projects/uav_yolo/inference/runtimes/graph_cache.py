"""The on-disk cache of converted models. An entry that cannot be read or written is only a cache miss."""

import hashlib
import importlib.util
import json
import zipfile
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from uav_yolo.core.cache import get_cache_directory
from uav_yolo.core.extras import import_optional
from uav_yolo.core.files import atomic_write
from uav_yolo.core.suppression import Suppression
from uav_yolo.inference.runtimes.converted import ConvertedModel
from uav_yolo.inference.runtimes.openvino_compilation import get_core, has_native_bfloat16
from uav_yolo.weights.card import ModelCard

MAX_CACHE_BYTES = 2**30
VERSIONED_LIBRARIES = ("timm", "mmcv", "mmdet", "mmengine", "mmyolo", "openvino", "torch", "torchvision")
PACKAGE_DIRECTORY = Path(__file__).parents[2]


def compute_entry_path(weights_path: Path) -> Path:
    """The entry for these weights, this package's source code, the installed libraries and the CPU's precision."""
    with weights_path.open("rb") as file:
        digest = hashlib.file_digest(file, "sha256")
    # Users add and edit modules inside the package, so its version number is not enough.
    for source_path in sorted(PACKAGE_DIRECTORY.rglob("*.py")):
        digest.update(source_path.read_bytes())
    for library in VERSIONED_LIBRARIES:
        # Installing any version rewrites this file, whatever the distribution is called.
        if (spec := importlib.util.find_spec(library)) and spec.origin:
            digest.update(f"{library} {Path(spec.origin).stat().st_mtime_ns}".encode())
    digest.update(f"{weights_path.suffix.lower()} {has_native_bfloat16()}".encode())
    return get_cache_directory() / "graphs" / f"{digest.hexdigest()}.zip"


def read_entry(path: Path) -> ConvertedModel | None:
    try:
        # The archive's checksums detect damage.
        with zipfile.ZipFile(path) as archive:
            metadata = json.loads(archive.read("metadata.json"))
            constants = import_optional("openvino").Tensor(np.frombuffer(archive.read("graph.bin"), np.uint8).copy())
            graph = get_core().read_model(archive.read("graph.xml"), constants)
        card = ModelCard.from_json(metadata["card"], path)
        model = ConvertedModel(card, Suppression(**metadata["suppression"]), graph, metadata["precision"])
    except Exception:  # A damaged archive raises almost any type.
        return None
    with suppress(OSError):
        path.touch()  # Eviction goes by the modification time.
    return model


def write_entry(path: Path, model: ConvertedModel) -> None:
    metadata = {"card": model.card.to_json(), "suppression": asdict(model.suppression), "precision": model.precision}
    # OpenVINO reports a full disk as a RuntimeError.
    with suppress(OSError, RuntimeError), TemporaryDirectory() as directory:
        import_optional("openvino").save_model(model.graph, Path(directory, "graph.xml"), compress_to_fp16=False)
        with atomic_write(path) as temporary_path, zipfile.ZipFile(temporary_path, "w") as archive:
            archive.writestr("metadata.json", json.dumps(metadata))
            for name in ("graph.xml", "graph.bin"):
                archive.write(Path(directory, name), name)
        _evict_entries(path.parent)


def _evict_entries(directory: Path) -> None:
    """Delete the least recently used files beyond `MAX_CACHE_BYTES`. The newest always stays."""
    newest, *older = sorted(directory.iterdir(), key=lambda path: path.stat().st_mtime_ns, reverse=True)
    total_bytes = newest.stat().st_size
    for path in older:
        total_bytes += path.stat().st_size
        if total_bytes > MAX_CACHE_BYTES:
            path.unlink(missing_ok=True)
