"""A survey as one HTML file that needs no network."""

import itertools
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from uav_yolo import __version__
from uav_yolo.core.drawing import get_class_colour
from uav_yolo.core.files import atomic_write
from uav_yolo.core.templates import load_template
from uav_yolo.inference.survey.objects import SurveyObject
from uav_yolo.inference.survey.pictures import render_pictures
from uav_yolo.inference.survey.survey import Site, Survey

MAP_MARGIN = 0.03


def write_survey_page(path: Path, survey: Survey) -> None:
    """The sources are read again, for the crops and the map's background."""
    template = load_template(
        Path(__file__).with_name("page.html"),
        colour=_format_colour,
        points=_format_points,
        name=lambda source: Path(source).name,
    )
    feature_ids = itertools.count(1)
    views = [view for site in survey.sites for view in site.views]
    stream = template.stream(
        survey=survey,
        sites=(_describe_site(survey, site, feature_ids) for site in survey.sites),
        totals=Counter(item.label for site in survey.sites for item in site.objects).most_common(),
        photo_count=sum(view.camera is not None for view in views),
        mosaic_count=sum(view.camera is None for view in views),
        version=__version__,
    )
    # File names need not be valid Unicode.
    with atomic_write(path) as temporary_path:
        stream.dump(str(temporary_path), encoding="utf-8", errors="backslashreplace")


def _describe_site(survey: Survey, site: Site, feature_ids: Iterator[int]) -> dict:
    outline = np.concatenate([view.footprint for view in site.views])
    margin = MAP_MARGIN * np.ptp(outline, axis=0).max() + 1
    west, south, east, north = bounds = np.concatenate([outline.min(axis=0) - margin, outline.max(axis=0) + margin])
    objects = [*site.objects, *site.unconfirmed_objects]
    overview, crops = render_pictures(site.views, [item.sightings[0] for item in objects], bounds)

    def describe_object(item: SurveyObject, crop: str | None) -> dict:
        feature_id = next(feature_ids) if item.is_confirmed else None
        return {**survey.describe_object(site.frame, item), "id": feature_id, "object": item, "crop": crop}

    entries = list(map(describe_object, objects, crops, strict=True))
    totals = Counter(entry["label"] for entry in entries if entry["id"])
    entries.sort(key=lambda entry: (-totals[entry["label"]], entry["label"], -entry["score"]))
    return {
        "frame": site.frame,
        "views": site.views,
        "overview": overview,
        "box": np.round([west, -north, east - west, north - south], 2).tolist(),
        "confirmed": [entry for entry in entries if entry["id"]],
        "unconfirmed": [entry for entry in entries if not entry["id"]],
    }


def _format_colour(label: int) -> str:
    blue, green, red = get_class_colour(label)
    return f"#{red:02x}{green:02x}{blue:02x}"


def _format_points(points: np.ndarray) -> str:
    """SVG coordinates, whose y axis points south."""
    return " ".join(f"{east:.2f},{-north:.2f}" for east, north in points.reshape(-1, 2).tolist())
