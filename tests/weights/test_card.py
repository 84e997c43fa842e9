import json
from dataclasses import asdict
from pathlib import Path

import pytest

from uav_yolo.core.errors import UserError
from uav_yolo.datasets.formats import visdrone
from uav_yolo.weights.card import ModelCard
from uav_yolo.weights.training_scale import infer_scale

VISDRONE_SCALE = infer_scale(visdrone.CLASSES, 1000)


def parse_version_1(classes, imgsz):
    fields = {"format_version": 1, "name": "model", "model": {}, "classes": classes, "imgsz": imgsz}
    return ModelCard.from_json(json.dumps(fields), Path("weights"))


def test_scale_and_threshold_survive_serialisation():
    card = ModelCard("model", {}, list(visdrone.CLASSES), 1000, scale=VISDRONE_SCALE, score_threshold=0.31)
    assert ModelCard.from_json(card.to_json(), Path("weights")) == card


def test_version_1_with_visdrone_classes_gets_its_scale_at_imgsz():
    card = parse_version_1([name.title() for name in visdrone.CLASSES], 700)
    assert card.scale.objects_by_class["Car"].long_side.median == pytest.approx(30.7 * 0.7)
    assert (card.scale.image_size, card.scale.resize_factor) == ((1400, 1050), pytest.approx(0.5))
    assert card.score_threshold is None


def test_version_1_with_other_classes_has_no_scale():
    card = parse_version_1(["car", "van"], 640)
    assert (card.scale, card.score_threshold) == (None, None)


def test_with_imgsz_multiplies_the_scale():
    card = ModelCard("model", {}, list(visdrone.CLASSES), 1000, scale=VISDRONE_SCALE).with_imgsz(500)
    assert (card.imgsz, card.scale.objects.size.median) == (500, VISDRONE_SCALE.objects.size.median / 2)


def test_control_characters_are_removed_from_names():
    text = ModelCard("a\x1b[2Jb", {}, ["car\ud800", "big\r\nvan"], 64).to_json()
    card = ModelCard.from_json(text, Path("weights"))
    assert (card.name, card.classes) == ("a [2Jb", ["car", "big van"])


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"format_version": 1000}, "format version 1000. Upgrade"),
        ({"imgsz": 0}, "corrupt metadata"),
        ({"imgsz": 100_000}, "corrupt metadata"),
        ({"classes": "car"}, "corrupt metadata"),
        ({"classes": [1]}, "corrupt metadata"),
        ({"scores": []}, "corrupt metadata"),
        ({"score_threshold": 1.5}, "corrupt metadata"),
        ({"score_threshold": "high"}, "corrupt metadata"),
        ({"scale": {}}, "corrupt metadata"),
        ({"scale": asdict(VISDRONE_SCALE) | {"resize_factor": float("nan")}}, "corrupt metadata"),
        ({"scale": asdict(VISDRONE_SCALE) | {"image_size": [640]}}, "corrupt metadata"),
    ],
)
def test_invalid_metadata_is_rejected(overrides, message):
    fields = json.loads(ModelCard("model", {}, ["car"], 64).to_json())
    with pytest.raises(UserError, match=f"best.safetensors.*{message}"):
        ModelCard.from_json(json.dumps(fields | overrides), Path("best.safetensors"))


def test_classes_must_match_in_order():
    card = ModelCard("model", {}, ["car", "van"], 64)
    card.check_classes(Path("weights"), ("car", "van"), Path("flights"))
    with pytest.raises(UserError, match=r"detects car, van, but flights is labelled with van, car.*Omit CONFIG"):
        card.check_classes(Path("weights"), ("van", "car"), Path("flights"))
    with pytest.raises(UserError, match="Pass --data with the same classes, or fine-tune"):
        card.check_classes(Path("weights"), ("car", "bus"), Path("flights"))
