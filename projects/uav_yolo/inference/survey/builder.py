"""Collecting the results of photos and mosaics, and building a `Survey` from them."""

import math
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import numpy as np
from scipy.cluster.hierarchy import DisjointSet
from scipy.spatial import KDTree

from uav_yolo.core.errors import UserError
from uav_yolo.core.images import read_image
from uav_yolo.inference.result import Result
from uav_yolo.inference.survey.features import extract_features
from uav_yolo.inference.survey.geodesy import LocalFrame
from uav_yolo.inference.survey.objects import find_objects
from uav_yolo.inference.survey.pose import read_pose
from uav_yolo.inference.survey.projection import MIN_DEPRESSION_DEGREES, Cameras, is_locatable
from uav_yolo.inference.survey.registration import register_photos
from uav_yolo.inference.survey.sources import Mosaic, Photo
from uav_yolo.inference.survey.survey import Site, Survey
from uav_yolo.inference.survey.views import GroundView

# The side of the cells that sources are grouped into sites by, in radians of the globe: about 6 km.
SITE_CELL_SIZE = 0.001
MAX_LISTED_NAMES = 6


class SurveyBuilder:
    """Sources may be added in any order, from several threads. No pixels are kept."""

    def __init__(self, classes: Sequence[str]) -> None:
        self.classes = classes
        self.sources: dict[str, Photo | Mosaic] = {}
        self.unlocated: dict[str, str] = {}

    def add_photo(self, result: Result, pixels: np.ndarray | None = None) -> None:
        """Read the metadata of `result.source`, and its upright BGR `pixels` unless they are given."""
        if result.source is None:
            raise UserError("A survey needs each photo's metadata. Pass its path to the detector, not its pixels.")
        pose = read_pose(Path(result.source))
        if not pose.has_position:
            self.unlocated[result.source] = "it has no GPS position"
            return
        if math.isnan(pose.focal_length):
            self.unlocated[result.source] = "its EXIF has neither a 35 mm focal length nor a sensor resolution"
            return
        camera = Cameras.from_pose(pose, (result.width, result.height))
        border_pixels = camera.sizes * np.mgrid[:3, :3].reshape(2, -1).T / 2
        if not is_locatable(camera.compute_slopes(border_pixels)).any():
            self.unlocated[result.source] = (
                f"its camera, at a pitch of {pose.pitch:g} degrees, does not face the ground"
            )
            return
        features = extract_features(read_image(result.source) if pixels is None else pixels, camera)
        self.sources[result.source] = Photo(result, pose, features)

    def add_mosaic(self, result: Result) -> None:
        try:
            mosaic = Mosaic.from_result(result)
        except UserError as error:
            self.unlocated[str(result.source)] = str(error).removesuffix(".")
            return
        if (abs(mosaic.outline[:, 1]) <= 90).all():
            self.sources[str(result.source)] = mosaic
        else:
            self.unlocated[str(result.source)] = "its coordinates are outside the domain of its coordinate system"

    def build(self) -> Survey:
        unlocated, sites = dict(self.unlocated), []
        corrected_views: dict[str, list[GroundView]] = {"yaw": [], "height": []}
        for frame, sources in _split_into_sites([self.sources[name] for name in sorted(self.sources)]):
            views = [GroundView.from_mosaic(source, frame) for source in sources if isinstance(source, Mosaic)]
            if photos := [source for source in sources if isinstance(source, Photo)]:
                registration = register_photos(photos, frame)
                for index, photo in enumerate(photos):
                    if not registration.is_located[index]:
                        fields = " or ".join(photo.pose.list_missing_fields())
                        reason = f"its metadata has no {fields}, and too few photos overlap it to compute that"
                        unlocated[str(photo.result.source)] = reason
                        continue
                    views.append(GroundView.from_photo(photo, registration, index))
                    if registration.has_wrong_yaw[index]:
                        corrected_views["yaw"].append(views[-1])
                    if registration.has_wrong_height[index]:
                        corrected_views["height"].append(views[-1])
            if views:
                objects = find_objects(views)
                confirmed_objects = [item for item in objects if item.is_confirmed]
                sites.append(Site(frame, views, confirmed_objects, [item for item in objects if not item.is_confirmed]))
        return Survey(self.classes, sites, dict(sorted(unlocated.items())), list(_list_notes(sites, corrected_views)))


def _split_into_sites(sources: Sequence[Photo | Mosaic]) -> Iterator[tuple[LocalFrame, list[Photo | Mosaic]]]:
    """One frame cannot hold distant flights, since its scale and its north are exact only at its origin."""
    if not sources:
        return
    coordinates = np.array(
        [
            source.outline[0] if isinstance(source, Mosaic) else (source.pose.longitude, source.pose.latitude)
            for source in sources
        ]
    )
    longitudes, latitudes = np.radians(coordinates).T
    directions = [np.cos(latitudes) * np.cos(longitudes), np.cos(latitudes) * np.sin(longitudes), np.sin(latitudes)]
    cells, source_cells = np.unique(np.transpose(directions) // SITE_CELL_SIZE, axis=0, return_inverse=True)
    cell_sites = DisjointSet(range(len(cells)))
    for first, second in KDTree(cells).query_pairs(2):
        cell_sites.merge(first, second)
    source_sites = np.array([cell_sites[cell] for cell in source_cells.tolist()])
    for site in dict.fromkeys(source_sites.tolist()):
        indices = np.flatnonzero(source_sites == site).tolist()
        yield LocalFrame(*coordinates[indices[len(indices) // 2]].tolist()), [sources[index] for index in indices]


def _list_notes(sites: Sequence[Site], corrected_views: Mapping[str, Sequence[GroundView]]) -> Iterator[str]:
    for field, views in corrected_views.items():
        if views:
            yield f"Corrected a recorded {field} that overlapping photos contradict: {_list_names(views)}."
    photos = [view for site in sites for view in site.views if view.camera is not None]
    if len(photos) > 1 and (unaligned_views := [view for view in photos if view.group is None]):
        yield f"Located by metadata alone, since no other photo matches: {_list_names(unaligned_views)}."
    if distant_count := sum(np.isnan(view.points[:, 0]).sum() for view in photos):
        yield f"Left out detections less than {MIN_DEPRESSION_DEGREES} degrees below the horizon: {distant_count:,}."
    if unconfirmed_count := sum(len(site.unconfirmed_objects) for site in sites):
        yield f"Left out objects that other clear views of the same spot do not confirm: {unconfirmed_count:,}."


def _list_names(views: Sequence[GroundView]) -> str:
    names = ", ".join(Path(str(view.result.source)).name for view in views[:MAX_LISTED_NAMES])
    return names if len(views) <= MAX_LISTED_NAMES else f"{names} and {len(views) - MAX_LISTED_NAMES:,} more"
