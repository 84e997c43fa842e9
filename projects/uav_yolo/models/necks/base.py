"""The base class of the necks."""

from collections.abc import Sequence

from torch import Tensor

from uav_yolo.core.errors import UserError
from uav_yolo.models.layers.graph import Graph, ModuleSpec, Node, NodeOverrides


class Neck(Graph):
    """A graph whose inputs are a backbone's outputs from `finest_level` to P5. Finer outputs are ignored."""

    def __init__(self, in_channels: Sequence[int], finest_level: int, overrides: NodeOverrides | None = None) -> None:
        levels = range(finest_level, 6)
        if len(in_channels) < len(levels):
            raise UserError(
                f"{type(self).__name__} reads levels P{finest_level} to P5, but `in_channels` has only "
                f"{len(in_channels)} widths. Make the backbone output all {len(levels)} levels."
            )
        level_channels = zip(levels, in_channels[-len(levels) :], strict=True)
        inputs = {f"P{level}": Node(channels, stride=2**level) for level, channels in level_channels}
        super().__init__(inputs, overrides)

    def add_lateral(self, level: int, fusion: ModuleSpec | None) -> str:
        """Return the name of the lateral node of `level`: the input itself, or its fusion with the adjacent levels."""
        if fusion is None:
            return f"P{level}"
        name = f"L{level - 1}"  # IF-YOLO's numbering.
        self.add_fusion(name, [f"P{level - 1}", f"P{level}", f"P{level + 1}"], fusion)
        return name

    def forward(self, levels: Sequence[Tensor]) -> tuple[Tensor, ...]:
        return self.run_nodes(levels[-len(self.inputs) :])
