"""The specification of a table: its rows, its columns, and the paper that it reproduces."""

from dataclasses import dataclass, field
from decimal import Decimal
from pathlib import Path
from typing import NamedTuple

PAPERS_PROTOCOL = "ultralytics_8_1"
METRICS = ("P", "R", "F1", "mAP50", "mAP50_95")
COSTS = ("params_m", "gflops", "ms", "fps")

type Column = tuple[str | None, str]
"""A split and the key of a score, or None and one of `COSTS`."""


class Benchmark(NamedTuple):
    """A data set as a paper used it. `stem` is the suffix of its configs; the counts are by split, if published."""

    name: str
    stem: str
    classes: tuple[str, ...]
    image_counts: dict[str, int]
    object_counts: dict[str, int]


class Paper(NamedTuple):
    name: str
    recipe: str
    epochs: int
    prints_fractions: bool
    batch_size: int = 8
    imgsz: int = 640


@dataclass(frozen=True)
class Row:
    """One model.

    Attributes:
        config: None if the row is a `file`.
        recipe: None keeps the config's.
        quoted: The paper's values, with scores in percent.
        file: Existing weights, or any detector's results.
        is_oriented: True if the model is known to be oriented before it is run.
    """

    label: str
    config: str | None
    recipe: str | None = None
    quoted: dict[Column, Decimal] = field(default_factory=dict)
    file: Path | None = None
    is_oriented: bool = False


@dataclass(frozen=True)
class TablePlan:
    """A custom table has no `paper`, `benchmark` or `caveats`, which are notes on the quoted values."""

    title: str
    rows: tuple[Row, ...]
    paper: Paper | None = None
    benchmark: Benchmark | None = None
    caveats: tuple[str, ...] = ()
