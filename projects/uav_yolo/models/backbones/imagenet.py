"""ImageNet backbones from timm."""

import difflib
from typing import Any

import torch
from mmyolo.registry import MODELS
from torch import Tensor, nn

from uav_yolo.core.errors import UserError
from uav_yolo.core.letterbox import STRIDE
from uav_yolo.models.scaling import ModelSize

REQUIRED_STRIDES = [8, 16, 32]


@MODELS.register_module()
class TimmBackbone(nn.Module):
    """Any timm model that has a feature pyramid. It normalises its own input, and ignores `size`.

    Args:
        model_name: A name from `timm.list_models()`, with or without the tag of its weights.
        pretrained: Whether `init_weights`, which only training calls, downloads the weights. Building never does.
    """

    network_key = "network"
    mean: Tensor
    std: Tensor

    def __init__(self, size: ModelSize | None, model_name: str, pretrained: bool = True) -> None:
        super().__init__()
        self.model_name = model_name
        self.pretrained = pretrained
        _check_model_name(model_name)
        network = self._create_network(pretrained=False)
        self.add_module(self.network_key, network)
        self.feature_indices = _select_pyramid(network.feature_info.reduction(), model_name)
        self.out_channels = [network.feature_info.channels()[index] for index in self.feature_indices]
        self.is_nhwc = getattr(network, "output_fmt", None) == "NHWC"
        self.register_buffer("mean", torch.tensor(network.pretrained_cfg["mean"]).view(3, 1, 1))
        self.register_buffer("std", torch.tensor(network.pretrained_cfg["std"]).view(3, 1, 1))

    def init_weights(self) -> None:
        if not self.pretrained:
            return
        try:
            tensors = self._create_network(pretrained=True).state_dict()
        except Exception as error:  # The hub's client raises its own exceptions and those of its HTTP library.
            reason = str(error).strip().partition("\n")[0]
            raise UserError(
                f"The ImageNet weights of {self.model_name} cannot be loaded: {reason}\n"
                "To train without them, add --no-pretrained."
            ) from error
        self.get_submodule(self.network_key).load_state_dict(tensors)

    def forward(self, images: Tensor) -> list[Tensor]:
        features = self.get_submodule(self.network_key)((images - self.mean) / self.std)
        levels = [features[index] for index in self.feature_indices]
        return [level.permute(0, 3, 1, 2) for level in levels] if self.is_nhwc else levels

    def _create_network(self, pretrained: bool) -> Any:
        import timm  # The import takes seconds, and most models do not need it.

        # Unless told otherwise, Swin accepts only the input size that it was trained at.
        options: dict[str, Any] = {"strict_img_size": False} if self.model_name.startswith("swin") else {}
        return timm.create_model(self.model_name, pretrained=pretrained, features_only=True, **options)


@MODELS.register_module()
class PretrainedResNet18(TimmBackbone):
    """The type name and state dict keys with which earlier configs and weights store timm's ResNet-18."""

    network_key = "resnet"

    def __init__(self, size: ModelSize | None, pretrained: bool = True) -> None:
        super().__init__(size, "resnet18.a1_in1k", pretrained)


def _check_model_name(model_name: object) -> None:
    """Accept only timm's own names: one with a prefix such as `hf-hub:` downloads a config when it is built."""
    import timm

    valid_names = timm.list_models() + timm.list_models(include_tags=True)
    if model_name not in valid_names:
        matches = difflib.get_close_matches(str(model_name), valid_names, n=1)
        hint = f"Did you mean {matches[0]}?" if matches else "timm.list_models() lists them."
        raise UserError(f"`model_name` of TimmBackbone is {model_name!r}, which is not a model of timm. {hint}")


def _select_pyramid(strides: list[int], model_name: str) -> list[int]:
    """The index of the last feature map of each stride from 2 to 32."""
    index_by_stride = {stride: index for index, stride in enumerate(strides) if 2 <= stride <= STRIDE}
    if list(index_by_stride)[-len(REQUIRED_STRIDES) :] != REQUIRED_STRIDES:
        raise UserError(f"{model_name} has feature maps of strides {strides}, but a neck needs {REQUIRED_STRIDES}.")
    return list(index_by_stride.values())
