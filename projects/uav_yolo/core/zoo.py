"""The sizes of the zoo's models, read without building any. `tools/update_zoo.py` measures them."""

import csv
from pathlib import Path
from typing import NamedTuple

ZOO_FILE = Path(__file__).with_name("zoo.csv")
MEASURED_IMGSZ = 640
DATASET_SUFFIXES = ("_visdrone", "_uav_rod")
# The models whose structure could not be confirmed, and what they were built from instead.
RECONSTRUCTION_SOURCES = {"li_yolov8_s": "its paper's abstract", "ts4net_r50": "its papers' abstracts"}


class ZooEntry(NamedTuple):
    """One model, as its VisDrone config builds it, or its UAV-ROD config if it has no other.

    Attributes:
        name: The config's stem without the data set.
        params: The number of parameters.
        gflops: Twice the multiply-adds of convolutions and matrix products, for one square image.
        proposals: The regions for which `gflops` counts a second stage; None for one-stage models.
        paper_params_m: Millions of parameters, quoted as the paper prints them; empty if it prints none.
        paper_gflops: Likewise. The papers use other counting methods.
    """

    name: str
    params: int
    gflops: float
    proposals: int | None
    paper_params_m: str
    paper_gflops: str


def get_model_name(config_stem: str) -> str:
    """A config's stem, or the name in a model card, without its data set."""
    for suffix in DATASET_SUFFIXES:
        config_stem = config_stem.removesuffix(suffix)
    return config_stem


def get_reconstruction_note(config_stem: str) -> str | None:
    """The sentence to show wherever a user meets a reconstructed model. None for any other model."""
    name = get_model_name(config_stem)
    if name not in RECONSTRUCTION_SOURCES:
        return None
    return f"{name} is a reconstruction from {RECONSTRUCTION_SOURCES[name]}, and may differ from its authors' model."


def read_zoo() -> dict[str, ZooEntry]:
    """Read every model's entry, by name, grouped by family and ordered by size."""
    with ZOO_FILE.open(encoding="utf-8", newline="") as file:
        _header, *rows = csv.reader(file)
    return {
        name: ZooEntry(name, int(params), float(gflops), int(proposals) if proposals else None, *quoted)
        for name, params, gflops, proposals, *quoted in rows
    }
