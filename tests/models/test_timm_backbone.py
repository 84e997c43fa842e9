import pytest
import timm
import torch
import torchvision

from uav_yolo.core.errors import UserError
from uav_yolo.models.backbones import PretrainedResNet18, TimmBackbone
from uav_yolo.models.building import build_model
from uav_yolo.openmmlab.configs import load_config
from uav_yolo.weights.card import ModelCard
from uav_yolo.weights.files import Weights, to_json_data
from uav_yolo.weights.loading import load_model


@pytest.fixture(autouse=True)
def downloads(monkeypatch):
    """The names whose weights were requested. They are replaced by a constant."""
    names, create_model = [], timm.create_model

    def create_without_download(name, pretrained=False, **options):
        model = create_model(name, **options)
        if pretrained:
            names.append(name)
            next(model.parameters()).data.fill_(0.25)
        return model

    monkeypatch.setattr(timm, "create_model", create_without_download)
    return names


@pytest.mark.parametrize(
    ("name", "finest_stride"),
    [("mobilenetv4_conv_small", 2), ("convnext_atto", 4), ("swin_tiny_patch4_window7_224", 4)],
)
def test_levels_have_the_stated_widths_and_end_at_stride_32(name, finest_stride):
    with torch.device("meta"):
        backbone = TimmBackbone("n", name).eval()
        shapes = [tuple(level.shape[1:]) for level in backbone(torch.empty(1, 3, 64, 96))]
    strides = [stride for stride in (2, 4, 8, 16, 32) if stride >= finest_stride]
    assert shapes == [(c, 64 // s, 96 // s) for c, s in zip(backbone.out_channels, strides, strict=True)]


def test_only_initialisation_downloads(downloads, tmp_path):
    backbone = dict(type="TimmBackbone", model_name="test_resnet.r160_in1k", pretrained=True)
    config = to_json_data({**load_config("uav_yolo_n").model, "backbone": backbone, "num_classes": 1})
    model = build_model(config)
    load_model(Weights(ModelCard("timm", config, ["car"], 64), model.state_dict(), tmp_path))
    assert downloads == []
    model.init_weights()
    assert downloads == ["test_resnet.r160_in1k"]
    assert (next(model.backbone.parameters()) == 0.25).all()


def test_a_failed_download_names_the_alternative(monkeypatch):
    backbone = TimmBackbone("n", "test_resnet")

    def fail_to_download(*_, **__):
        raise OSError("no connection")

    monkeypatch.setattr(timm, "create_model", fail_to_download)
    with pytest.raises(UserError, match=r"(?s)no connection.*--no-pretrained"):
        backbone.init_weights()


@pytest.mark.parametrize(
    ("name", "message"),
    [("resnet_18", "Did you mean resnet18"), ("local-dir:models", "not a model of timm"), ("test_vit", "a neck needs")],
)
def test_unusable_names_are_rejected(name, message):
    with pytest.raises(UserError, match=message):
        TimmBackbone("n", name)


@torch.no_grad()
def test_pretrained_resnet18_keeps_its_keys_and_outputs():
    resnet = torchvision.models.resnet18().eval()
    del resnet.fc
    mean, std = torch.tensor([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]]).view(2, 3, 1, 1)
    backbone = PretrainedResNet18("n").eval()
    backbone.load_state_dict({"mean": mean, "std": std, **resnet.state_dict(prefix="resnet.")})
    # A checkpoint stores the optimiser's state in this order.
    assert list(dict(backbone.resnet.named_parameters())) == list(dict(resnet.named_parameters()))
    images = torch.rand(1, 3, 64, 64)
    expected = torch.nn.Sequential(*list(resnet.children())[:-1])((images - mean) / std)
    torch.testing.assert_close(backbone(images)[-1], expected)
