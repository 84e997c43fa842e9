"""Writing the HTML report and the files of its figures."""

import base64
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from uav_yolo import __version__
from uav_yolo.core.errors import UserError
from uav_yolo.core.files import atomic_write, write_text
from uav_yolo.core.templates import load_template
from uav_yolo.datasets.download import CREDIT
from uav_yolo.evaluation.protocols import ALL_PROTOCOLS, PER_CLASS
from uav_yolo.reports.contents import CaptionedFigure, create_figures, describe_cost_method
from uav_yolo.reports.figures.style import encode_figure, use_paper_style
from uav_yolo.reports.study import Study, run_study

PAGE_NAME = "report.html"
FIGURES_DIRECTORY = "figures"
FIGURE_FORMATS = ("pdf", "svg", "png")


class SavedFigure(NamedTuple):
    """`relative_path` starts at the page's directory. `data_uri` embeds the image in the page."""

    relative_path: str
    data_uri: str
    width_inches: float
    caption: str
    is_photo: bool
    heading: str


def write_report(
    runs: Sequence[Path],
    output_directory: Path,
    data: Path | None = None,
    *,
    device: str | None = None,
    labels: Sequence[str] = (),
    scenes: Sequence[str] = (),
    figure_format: str | None = None,
) -> Path:
    """Write a self-contained `report.html`, and each figure into `figures/`. Returns the path of the page.

    Args:
        runs: Work dirs, weights files or `default`. Each model is evaluated on the same validation images.
        data: A labelled data set; by default the one that all the work dirs were trained on.
        device: "cpu", "cuda", "cuda:N" or "mps"; by default the fastest one.
        labels: One for each of `runs`; by default the models' names.
        scenes: The images to show side by side, each as "NAME" or as "NAME:x1,y1,x2,y2" with the pixels to enlarge.
        figure_format: One of `FIGURE_FORMATS`; by default PDF for plots and JPEG for photos.
    """
    if not runs:
        raise UserError("runs is empty. A report needs at least one work dir or weights file.")
    if output_directory.exists() and not output_directory.is_dir():
        raise UserError(f"{output_directory} is a file. Specify a directory for the report.")
    if figure_format not in (None, *FIGURE_FORMATS):
        raise UserError(f"figure_format is {figure_format!r}. Choose from {', '.join(FIGURE_FORMATS)}.")
    study = run_study(runs, data, device, labels, scenes)
    sections: dict[str, list[SavedFigure]] = {}
    with use_paper_style():
        for figure in create_figures(study):
            sections.setdefault(figure.section, []).append(_save_figure(figure, output_directory, figure_format))
    page_path = output_directory / PAGE_NAME
    write_text(page_path, _render_page(study, sections))
    return page_path


def _save_figure(captioned: CaptionedFigure, output_directory: Path, file_format: str | None) -> SavedFigure:
    figure = captioned.figure
    page_format, media_type = ("jpg", "image/jpeg") if captioned.is_photo else ("svg", "image/svg+xml")
    file_format = file_format or ("jpg" if captioned.is_photo else "pdf")
    page_content = encode_figure(figure, page_format)
    file_content = page_content if file_format == page_format else encode_figure(figure, file_format)
    relative_path = f"{FIGURES_DIRECTORY}/{captioned.file_stem}.{file_format}"
    with atomic_write(output_directory / relative_path) as temporary_path:
        temporary_path.write_bytes(file_content)
    data_uri = f"data:{media_type};base64,{base64.b64encode(page_content).decode()}"
    return SavedFigure(
        relative_path, data_uri, figure.get_figwidth(), captioned.caption, captioned.is_photo, captioned.heading
    )


def _format_percent(fraction: float | None) -> str:
    return "" if fraction is None else f"{100 * fraction:.1f}"


def _render_page(study: Study, sections: dict[str, list[SavedFigure]]) -> str:
    template = load_template(Path(__file__).with_name("page.html"), percent=_format_percent)
    table = study.table
    object_counts = np.bincount(table.labels[table.is_object], minlength=len(table.classes))
    return template.render(
        study=study,
        sections=sections,
        protocols=[name for name in ALL_PROTOCOLS if any(name in model.scores for model in study.models)],
        per_class_scores=[model.scores[study.protocol][PER_CLASS] for model in study.models],
        object_counts=dict(zip(table.classes, object_counts.tolist(), strict=True)),
        cost_method=describe_cost_method(study),
        visdrone_credit=CREDIT,
        version=__version__,
    )
