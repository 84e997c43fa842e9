"""The metadata that a weights file stores with its tensors."""

import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path

from safetensors import SafetensorError, safe_open

from uav_yolo.core.errors import UserError
from uav_yolo.core.names import normalise_name
from uav_yolo.weights.training_scale import TrainingScale, infer_scale

FORMAT_VERSION = 3
METADATA_KEY = "uav_yolo"
MAX_IMGSZ = 8192


@dataclass(frozen=True)
class ModelCard:
    """The settings that inference needs in addition to the tensors, and the provenance of the weights.

    Attributes:
        name: The stem of the config.
        model: The config's `model`, as plain data.
        classes: Class names, in the order of the labels.
        imgsz: The long side, in pixels, that images are scaled to.
        recipe: How the weights were trained; empty if that is not known.
        data: What they were trained and scored on, with its credit and licence where those are known.
        scores: `{protocol: {metric: value}}` on the validation split of `data`.
        scale: How large the training objects were at `imgsz`. None if that is not known.
        score_threshold: The threshold that counted best on the validation split. None if that is not known.
        oriented: Whether the model predicts oriented boxes.
        centered_padding: Whether a photo is padded equally on opposite sides, as Ultralytics pads it.
        test_pipeline: The transforms that resize and pad a photo for OpenMMLab's weights. Empty for all others.
        fixed_size: The only width and height that an ONNX graph accepts. It is read from the graph and never stored.
    """

    name: str
    model: dict
    classes: list[str]
    imgsz: int
    recipe: dict = field(default_factory=dict)
    data: dict = field(default_factory=dict)
    scores: dict = field(default_factory=dict)
    scale: TrainingScale | None = None
    score_threshold: float | None = None
    oriented: bool = False
    centered_padding: bool = False
    fixed_size: tuple[int, int] | None = None
    test_pipeline: list[dict] = field(default_factory=list)

    @property
    def box_length(self) -> int:
        """The number of values in each box that the network outputs."""
        return 5 if self.oriented else 4

    def to_json(self) -> str:
        fields = asdict(self)
        del fields["fixed_size"]
        if not self.test_pipeline:
            del fields["test_pipeline"]
        return json.dumps({"format_version": FORMAT_VERSION, **fields})

    @classmethod
    def from_json(cls, text: str, source: Path) -> ModelCard:
        try:
            fields = json.loads(text)
            version = fields.pop("format_version")
            if version not in range(1, FORMAT_VERSION + 1):
                raise UserError(f"{source} has format version {version}. Upgrade uav_yolo to open it.")
            scale_fields = fields.pop("scale", None)
            scale = None if scale_fields is None else TrainingScale.from_fields(scale_fields)
            card = cls(**fields, scale=scale, fixed_size=None)
            if not card._is_well_formed():
                raise ValueError("a field has the wrong type")
        except (ValueError, TypeError, KeyError, AttributeError, RecursionError) as error:
            raise UserError(f"{source} has corrupt metadata ({error}). Download or copy it again.") from error
        card = replace(card, name=normalise_name(card.name), classes=[normalise_name(name) for name in card.classes])
        return replace(card, scale=infer_scale(card.classes, card.imgsz)) if version == 1 else card

    def with_imgsz(self, imgsz: int) -> ModelCard:
        """A copy with another `imgsz`, and the `scale` that the training objects have at that size."""
        return replace(self, imgsz=imgsz, scale=self.scale and self.scale.multiply(imgsz / self.imgsz))

    def check_classes(self, source: Path, classes: Sequence[str], data_root: Path) -> None:
        """Raise `UserError` unless `classes`, those of the data set at `data_root`, equal the card's."""
        if list(classes) == self.classes:
            return
        hint = "Pass --data with the same classes, or fine-tune with `uav-yolo train --weights`."
        if sorted(classes) == sorted(self.classes):
            hint = "A config needs them in the same order. Omit CONFIG, and `test` matches the classes by name."
        raise UserError(
            f"{source} detects {', '.join(self.classes)}, but {data_root} is labelled with {', '.join(classes)}. {hint}"
        )

    def _is_well_formed(self) -> bool:
        return (
            isinstance(self.name, str)
            and all(isinstance(section, dict) for section in (self.model, self.recipe, self.data, self.scores))
            and isinstance(self.classes, list)
            and all(isinstance(name, str) for name in self.classes)
            and isinstance(self.test_pipeline, list)
            and all(isinstance(transform, dict) for transform in self.test_pipeline)
            and isinstance(self.oriented, bool)
            and isinstance(self.centered_padding, bool)
            and isinstance(self.imgsz, int)
            and 0 < self.imgsz <= MAX_IMGSZ
            and (self.score_threshold is None or 0 <= self.score_threshold <= 1)
        )


def read_card(path: Path) -> ModelCard:
    """Read the card of a `.safetensors` weights file, without loading its tensors."""
    try:
        with safe_open(path, framework="numpy") as file:
            metadata = file.metadata() or {}
    except SafetensorError as error:
        raise UserError(f"{path} is not a valid safetensors file ({error}). Download or copy it again.") from error
    if METADATA_KEY not in metadata:
        raise UserError(f"{path} was not written by uav_yolo. Convert Ultralytics' weights with `uav-yolo import`.")
    return ModelCard.from_json(metadata[METADATA_KEY], path)
