"""The BiFPN that IF-YOLO is compared with."""

from collections.abc import Sequence

from mmyolo.registry import MODELS

from uav_yolo.models.layers.graph import ModuleSpec
from uav_yolo.models.necks.base import Neck
from uav_yolo.models.scaling import ModelSize, resolve_scale


@MODELS.register_module()
class ConcatBiFPN(Neck):
    """Four levels, all as wide as P3, fused by concatenation without learned weights.

    Rk projects each lateral to that width. Other names, and `fusion`, are as in `PANet`.
    """

    def __init__(self, size: ModelSize, in_channels: Sequence[int], fusion: ModuleSpec | None = None) -> None:
        super().__init__(in_channels, finest_level=1 if fusion else 2)
        scale = resolve_scale(size)
        width, repeats = scale.compute_channels(3), scale.compute_repeats(3)

        self.add_conv("R5", "P5", width)
        self.add_alias("T5", "R5")
        for level in (4, 3, 2):
            self.add_conv(f"R{level}", self.add_lateral(level, fusion), width)
            self.add_concat(f"J{level}", [f"T{level + 1}", f"R{level}"])
            self.add_block("O2" if level == 2 else f"T{level}", f"J{level}", "C2f", width, repeats)
        for level in (3, 4, 5):
            self.add_downsampler(f"N{level}", f"O{level - 1}", "StridedConv")
            sources = [f"N{level}", f"R{level}"]
            if level < 5:
                sources.append(f"T{level}")
            self.add_concat(f"K{level}", sources)
            self.add_block(f"O{level}", f"K{level}", "C2f", width, repeats)
        self.set_outputs(["O2", "O3", "O4", "O5"])
