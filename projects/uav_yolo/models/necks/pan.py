"""The neck of YOLOv8, IF-YOLO and Aero-YOLO."""

from collections.abc import Sequence
from typing import Any

from mmyolo.registry import MODELS

from uav_yolo.core.errors import UserError
from uav_yolo.models.layers.graph import ModuleSpec, NodeOverrides
from uav_yolo.models.necks.base import Neck
from uav_yolo.models.scaling import YOLOV8_SIZES, ModelSize, resolve_scale


@MODELS.register_module()
class PANet(Neck):
    """A top-down path and then a bottom-up one. A node's digit k is its level, of stride 2 ** k.

    Top-down, Jk concatenates the coarser level with the lateral, and block Tk follows; the finest block is already
    an output, such as O3. Bottom-up, the finer output passes attention A and downsampler Nk, Kk concatenates that
    with Tk, and block Ok follows.

    Args:
        size: A letter, or `dict(depth=, width=, cap=)`.
        in_channels: The widths of the backbone's outputs, ending with P5.
        levels: 3 for strides 8 to 32, 4 to add stride 4, or 5 to add stride 2 as well.
        fusion: The module that makes each lateral from three backbone levels. It needs one extra, finer level.
        links: Whether the middle levels of the backbone also feed Kk.
        downsample: The module at every N.
        block: The module at every T and O.
        attention: The module at every A.
        nodes: Overrides for single nodes, such as `dict(N3="DepthwiseIPFA")`.
        outputs: The nodes that the head reads, if not every O.
    """

    sizes = YOLOV8_SIZES
    base_repeats = 3

    def __init__(
        self,
        size: ModelSize,
        in_channels: Sequence[int],
        levels: int = 3,
        fusion: ModuleSpec | None = None,
        links: bool = False,
        downsample: ModuleSpec = "StridedConv",
        block: ModuleSpec = "C2f",
        attention: ModuleSpec | None = None,
        nodes: NodeOverrides | None = None,
        outputs: Sequence[str] | None = None,
    ) -> None:
        if levels not in (3, 4, 5):
            raise UserError(f"`levels` of {type(self).__name__} is {levels!r}. Use 3, 4 or 5.")
        finest_level = 6 - levels
        super().__init__(in_channels, finest_level - 1 if fusion else finest_level, nodes)
        scale = resolve_scale(size, self.sizes)
        repeats = scale.compute_repeats(self.base_repeats)

        self.add_alias("T5", "P5")
        for level in range(4, finest_level - 1, -1):
            self.add_concat(f"J{level}", [f"T{level + 1}", self.add_lateral(level, fusion)])
            block_name = f"O{level}" if level == finest_level else f"T{level}"
            self.add_block(block_name, f"J{level}", block, scale.compute_channels(level), repeats)
        for level in range(finest_level + 1, 6):
            self.add_attention(f"A{level - 1}", f"O{level - 1}", attention)
            self.add_downsampler(f"N{level}", f"A{level - 1}", downsample)
            sources = [f"N{level}", f"T{level}"]
            if links and level < 5:
                sources.append(f"P{level}")
            self.add_concat(f"K{level}", sources)
            self.add_block(f"O{level}", f"K{level}", block, scale.compute_channels(level), repeats)
        self.set_outputs(outputs or [f"O{level}" for level in range(finest_level, 6)])


@MODELS.register_module()
class FGAFPN(PANet):
    """IF-YOLO's fine-grained aggregation pyramid: a four-level `PANet` with CSFM laterals and links.

    It reads P1 to P5 and takes all of `PANet`'s options.
    """

    def __init__(self, size: ModelSize, in_channels: Sequence[int], **options: Any) -> None:
        defaults: dict[str, Any] = dict(levels=4, fusion="CSFM", links=True)
        super().__init__(size, in_channels, **defaults | options)
