"""Converting Ultralytics' and OpenMMLab's weights into this package's."""

from collections.abc import Sequence
from pathlib import Path

from uav_yolo.core.configs import find_config, list_shipped_configs
from uav_yolo.core.zoo import get_model_name
from uav_yolo.datasets.formats import visdrone
from uav_yolo.datasets.reading import open_dataset
from uav_yolo.openmmlab.configs import load_config
from uav_yolo.openmmlab.detector_configs import replace_class_count
from uav_yolo.weights.files import Weights, read_openmmlab_checkpoint, to_json_data
from uav_yolo.weights.loading import load_model
from uav_yolo.weights.openmmlab_checkpoints import convert_openmmlab_checkpoint
from uav_yolo.weights.ultralytics_files import SUPPORTED_MODELS, UltralyticsWeights, read_ultralytics_weights
from uav_yolo.weights.ultralytics_networks import (
    check_class_names,
    convert_ultralytics_model,
    create_card,
    fit_network,
    infer_size,
)

# The classes of the shipped configs' data sets, by directory name, so that importing needs no download.
CLASSES_BY_DATASET = {"visdrone": visdrone.CLASSES, "uav_rod": ("car",)}


def import_weights(
    path: Path, config_name: str | Path | None, imgsz: int | None = None, classes: Sequence[str] | None = None
) -> Weights:
    """Read another project's file as weights for a config that builds the same network, by default its own.

    The class names are `classes`, or else those in the file, or else those of the config's data set.
    """
    if checkpoint := read_openmmlab_checkpoint(path):
        card, tensors = convert_openmmlab_checkpoint(checkpoint, path, config_name, classes)
        weights = Weights(card.with_imgsz(imgsz or card.imgsz), tensors, path)
        load_model(weights)  # Raises unless the tensors match the config.
        return weights
    if config_name is None:
        card, tensors = convert_ultralytics_model(path, classes)
        return Weights(card.with_imgsz(imgsz or card.imgsz), tensors, path)
    imported = read_ultralytics_weights(path)
    config = load_config(config_name)
    model_name = find_config(config_name).stem
    model_config = replace_class_count(config.model, imported.num_classes)
    hint = _suggest_config(imported, model_name)
    model_config, tensors = fit_network(model_config, model_name, imported, path, hint)

    if classes:
        class_source = "--classes"
    elif imported.classes:
        classes, class_source = imported.classes, "the file"
    else:
        classes, class_source = _read_dataset_classes(config.get("data_root")), f"the data set of {model_name}"
    check_class_names(classes, class_source, imported.num_classes, path)
    card = create_card(
        model_name, to_json_data(model_config), classes, imgsz or imported.imgsz or config.imgsz, imported
    )
    return Weights(card, tensors, path)


def _read_dataset_classes(data_root: str | None) -> Sequence[str]:
    if data_root is None:
        return ()
    root = Path(data_root)
    if root.name in CLASSES_BY_DATASET:
        return CLASSES_BY_DATASET[root.name]
    return open_dataset(root).classes if root.exists() else ()


def _suggest_config(imported: UltralyticsWeights, requested_name: str) -> str:
    size = infer_size(imported)
    matching_name = f"{imported.architecture}_{size}{'_p2' * imported.family.has_p2}"
    if get_model_name(requested_name) == matching_name:
        return f"Only unmodified {SUPPORTED_MODELS} detection models can be imported."
    if not imported.is_oriented and matching_name in map(get_model_name, list_shipped_configs()):
        return f"Its shapes suggest {matching_name}: use --as {matching_name}."
    return "Omit --as to use the network that its shapes suggest."
