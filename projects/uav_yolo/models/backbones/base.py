"""The base class of the backbones."""

from torch import Tensor

from uav_yolo.models.layers.graph import Graph, Node, NodeOverrides

LEVELS = ("P1", "P2", "P3", "P4", "P5")


class Backbone(Graph):
    """A graph whose one input is the node `image`."""

    def __init__(self, overrides: NodeOverrides | None = None) -> None:
        super().__init__({"image": Node(channels=3, stride=1)}, overrides)

    def forward(self, images: Tensor) -> tuple[Tensor, ...]:
        return self.run_nodes([images])
