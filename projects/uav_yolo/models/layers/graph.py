"""Networks defined as a directed graph of named nodes.

A node's module is given by a `ModuleSpec`: a name in `mmyolo.registry.MODELS`, or `dict(type=name, ...)` with options.
There are four kinds of module, each built with its own keyword arguments:

    downsampler  in_channels, out_channels                     halves height and width
    block        in_channels, out_channels, repeats, residual  keeps height and width
    attention    in_channels                                   keeps the shape
    fusion       in_channels (three widths, finest first)      takes three levels, returns the middle one's
                                                               resolution, and has `out_channels`
"""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import torch
from mmyolo.registry import MODELS
from torch import Tensor, nn

from uav_yolo.core.errors import UserError
from uav_yolo.models.layers.conv import Conv
from uav_yolo.models.layers.upsampling import upsample

type ModuleSpec = str | Mapping[str, Any]
type NodeOverrides = Mapping[str, ModuleSpec | None]


class Node(NamedTuple):
    channels: int
    stride: int
    sources: tuple[str, ...] = ()


class Step(NamedTuple):
    """One call of the forward pass. No later step reads `released_sources`, so their tensors can be freed."""

    name: str
    sources: tuple[str, ...]
    released_sources: list[str]


class Concat(nn.Module):
    """Concatenates channels. With `upsample_first`, the first input is one level coarser than the others."""

    def __init__(self, upsample_first: bool) -> None:
        super().__init__()
        self.upsample_first = upsample_first

    def forward(self, first: Tensor, *others: Tensor) -> Tensor:
        return torch.cat([upsample(first) if self.upsample_first else first, *others], 1)


class Graph(nn.Module):
    """Base of the backbones and necks: a subclass adds its nodes in execution order and then calls `set_outputs`.

    Each node is a submodule under its own name, so a state dict key reads like `backbone.D2.conv.weight`.
    `overrides` maps node names to the modules that a config requests instead of the defaults.
    """

    def __init__(self, inputs: Mapping[str, Node], overrides: NodeOverrides | None) -> None:
        super().__init__()
        self.inputs = list(inputs)
        self.nodes = dict(inputs)
        self.overrides = dict(overrides or {})
        self.overridable_names: list[str] = []

    def add_node(self, name: str, module: nn.Module, sources: Sequence[str], channels: int, stride: int) -> None:
        """Add a node that calls `module` with the outputs of `sources`."""
        self.add_module(name, module)
        self.nodes[name] = Node(channels, stride, tuple(sources))

    def add_alias(self, name: str, source: str) -> None:
        node = self.nodes[source]
        self.add_node(name, nn.Identity(), [source], node.channels, node.stride)

    def add_concat(self, name: str, sources: Sequence[str]) -> None:
        """Concatenate `sources`. The first is upsampled if its stride is the larger."""
        nodes = [self.nodes[source] for source in sources]
        module = Concat(upsample_first=nodes[0].stride > nodes[-1].stride)
        self.add_node(name, module, sources, sum(node.channels for node in nodes), nodes[-1].stride)

    def add_conv(self, name: str, source: str, channels: int, kernel_size: int = 1) -> None:
        node = self.nodes[source]
        self.add_node(name, Conv(node.channels, channels, kernel_size), [source], channels, node.stride)

    def add_downsampler(self, name: str, source: str, spec: ModuleSpec, channels: int | None = None) -> None:
        node = self.nodes[source]
        channels = channels or node.channels
        module = self._build_module(name, spec, in_channels=node.channels, out_channels=channels)
        self.add_node(name, module, [source], channels, node.stride * 2)

    def add_block(
        self, name: str, source: str, spec: ModuleSpec, channels: int, repeats: int, residual: bool = False
    ) -> None:
        node = self.nodes[source]
        module = self._build_module(
            name, spec, in_channels=node.channels, out_channels=channels, repeats=repeats, residual=residual
        )
        self.add_node(name, module, [source], channels, node.stride)

    def add_attention(self, name: str, source: str, spec: ModuleSpec | None) -> None:
        """Add attention. With `spec=None` the node is an identity that a config can override."""
        node = self.nodes[source]
        module = self._build_module(name, spec, optional=True, in_channels=node.channels)
        self.add_node(name, module, [source], node.channels, node.stride)

    def add_fusion(self, name: str, sources: Sequence[str], spec: ModuleSpec) -> None:
        module = self._build_module(name, spec, in_channels=[self.nodes[source].channels for source in sources])
        self.add_node(name, module, sources, module.out_channels, self.nodes[sources[1]].stride)

    def set_outputs(self, outputs: Sequence[str]) -> None:
        """Select the nodes that `forward` returns, and delete those that they do not depend on.

        Distributed training fails on parameters that get no gradient.
        """
        self._check_node_names("outputs", outputs, list(self.nodes))
        self.outputs = list(outputs)
        self.out_channels = [self.nodes[name].channels for name in outputs]
        self.out_strides = [self.nodes[name].stride for name in outputs]

        required_names = set(outputs)
        self.steps: list[Step] = []
        for name, node in reversed(self.nodes.items()):
            if name in required_names and name not in self.inputs:
                released_sources = sorted(set(node.sources) - required_names)
                self.steps.insert(0, Step(name, node.sources, released_sources))
                required_names.update(node.sources)
            elif name not in self.inputs:
                delattr(self, name)
        overridable_names = [name for name in self.overridable_names if name in required_names]
        self._check_node_names("nodes", list(self.overrides), overridable_names)

    def run_nodes(self, inputs: Sequence[Tensor]) -> tuple[Tensor, ...]:
        features = dict(zip(self.inputs, inputs, strict=True))
        for name, sources, released_sources in self.steps:
            features[name] = getattr(self, name)(*[features[source] for source in sources])
            for source in released_sources:
                del features[source]
        return tuple(features[name] for name in self.outputs)

    def _build_module(self, name: str, spec: ModuleSpec | None, optional: bool = False, **arguments: object) -> Any:
        self.overridable_names.append(name)
        spec = self.overrides.get(name, spec)
        if spec is None and optional:
            return nn.Identity()
        module_config = dict(spec) if isinstance(spec, Mapping) else dict(type=spec)
        try:
            return MODELS.build(module_config, default_args=arguments)
        except (KeyError, TypeError) as error:
            raise UserError(
                f"{type(self).__name__} cannot build node {name} from {spec!r}. It needs a registered module "
                f"that takes {', '.join(arguments)}: {error}"
            ) from error

    def _check_node_names(self, option: str, names: Sequence[str], valid_names: Sequence[str]) -> None:
        if unknown_names := [name for name in names if name not in valid_names]:
            raise UserError(
                f"`{option}` of {type(self).__name__} names {', '.join(unknown_names)}. "
                f"Choose from {', '.join(valid_names)}."
            )
