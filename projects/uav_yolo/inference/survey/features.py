"""ORB keypoints of a photo, and their correspondences between two photos."""

from collections.abc import Sequence
from typing import NamedTuple

import cv2
import numpy as np

from uav_yolo.inference.survey.projection import Cameras

IMAGE_AREA = 640 * 400
KEYPOINT_COUNT = 900
CANDIDATE_COUNT = 4000
GRID_CELL_SIZE = 48
PYRAMID_LEVELS = 5
BORDER_WIDTH = 16
FAST_THRESHOLD = 6
MAX_DISTANCE_RATIO = 0.85
MIN_RECTIFIED_TILT_DEGREES = 15
# Further from the camera, in multiples of its height, the ground is too foreshortened to match.
MAX_MATCHED_SLOPE = 3.0


class Features(NamedTuple):
    """(n, 2) `pixels` of the original image, and their (n, 32) binary `descriptors`."""

    pixels: np.ndarray
    descriptors: np.ndarray


def extract_features(pixels: np.ndarray, camera: Cameras) -> Features:
    """An oblique photo is warped to a vertical view first, so that it matches photos from other directions."""
    image = _reduce_image(pixels)
    factors = np.divide(pixels.shape[1::-1], image.shape[::-1])
    mask, homography = None, np.eye(3)
    if -camera.rotations[2, 2] < np.cos(np.radians(MIN_RECTIFIED_TILT_DEGREES)):
        image, mask, homography = _rectify_image(image, camera, factors)
    orb = cv2.ORB.create(
        CANDIDATE_COUNT, nlevels=PYRAMID_LEVELS, edgeThreshold=BORDER_WIDTH, fastThreshold=FAST_THRESHOLD,
        scoreType=cv2.ORB_FAST_SCORE,
    )  # fmt: skip
    candidates = orb.detect(image, mask) if min(image.shape) > 2 * BORDER_WIDTH else ()
    if not candidates:
        return Features(np.zeros((0, 2), np.float32), np.zeros((0, 32), np.uint8))
    keypoints, descriptors = orb.compute(image, _select_keypoints(candidates))
    points = cv2.perspectiveTransform(np.array(cv2.KeyPoint.convert(keypoints))[None], homography)[0]
    return Features(((points + 0.5) * factors).astype(np.float32), descriptors)


def match_features(first: Features, second: Features) -> tuple[np.ndarray, np.ndarray]:
    """The pixels of one-to-one correspondences that pass the ratio test. Many may be false."""
    if min(len(first.pixels), len(second.pixels)) < 2:
        return first.pixels[:0], second.pixels[:0]
    distances, neighbours = cv2.batchDistance(
        first.descriptors, second.descriptors, cv2.CV_32S, normType=cv2.NORM_HAMMING, K=2
    )
    rows = np.flatnonzero(distances[:, 0] < MAX_DISTANCE_RATIO * distances[:, 1])
    rows = rows[np.argsort(distances[rows, 0], kind="stable")]
    columns, best_matches = np.unique(neighbours[rows, 0], return_index=True)
    return first.pixels[rows[best_matches]], second.pixels[columns]


def _reduce_image(pixels: np.ndarray) -> np.ndarray:
    """Greyscale, with at most `IMAGE_AREA` pixels."""
    height, width = pixels.shape[:2]
    factor = min(np.sqrt(IMAGE_AREA / (width * height)), 1)
    size = max(round(width * factor), 1), max(round(height * factor), 1)
    # Sampling 3 x 3 pixels for each output pixel is much faster than averaging all of them.
    if factor < 1 / 3:
        pixels = cv2.resize(pixels, (3 * size[0], 3 * size[1]), interpolation=cv2.INTER_NEAREST_EXACT)
    return cv2.resize(cv2.cvtColor(pixels, cv2.COLOR_BGR2GRAY), size, interpolation=cv2.INTER_AREA)


def _rectify_image(image: np.ndarray, camera: Cameras, factors: np.ndarray) -> tuple[np.ndarray, ...]:
    """The north-up view of the ground, the mask of its valid pixels, and the homography from it to `image`."""
    # A long lens may see only distant ground.
    nearest_slope = np.linalg.norm(camera.compute_footprints(points_per_side=2), axis=1).min()
    footprint = camera.compute_footprints(max(MAX_MATCHED_SLOPE, 2 * nearest_slope), points_per_side=4)
    (west, south), (east, north) = footprint.min(axis=0), footprint.max(axis=0)
    area = max(cv2.contourArea(footprint.astype(np.float32)), (east - west) * (north - south) / 4)
    resolution = max(np.sqrt(area / image.size), 1e-6)
    size = int((east - west) / resolution) + 1, int((north - south) / resolution) + 1
    view_to_rays = np.array([[resolution, 0, west], [0, -resolution, north], [0, 0, -1]])
    focal_x, focal_y = camera.focal_lengths / factors
    centre_x, centre_y = camera.sizes / 2 / factors - 0.5
    homography = (
        np.array([[focal_x, 0, centre_x], [0, focal_y, centre_y], [0, 0, 1]]) @ camera.rotations.T @ view_to_rays
    )

    flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
    rectified = cv2.warpPerspective(image, homography, size, flags=flags, borderMode=cv2.BORDER_REPLICATE)
    outline = ((footprint - (west, north)) / (resolution, -resolution)).round().astype(np.int32)
    mask = cv2.fillPoly(np.zeros_like(rectified), [outline], (255,))
    return rectified, cv2.erode(mask, np.ones((BORDER_WIDTH, BORDER_WIDTH), np.uint8)), homography


def _select_keypoints(candidates: Sequence[cv2.KeyPoint]) -> list[cv2.KeyPoint]:
    """The strongest of each grid cell. The strongest overall would be in trees, and not on the ground."""
    cells = np.array(cv2.KeyPoint.convert(candidates)) // GRID_CELL_SIZE @ (1, 2**16)
    responses = np.array([keypoint.response for keypoint in candidates])
    order = np.lexsort((-responses, cells))
    ranks_in_cell = np.arange(len(order)) - np.searchsorted(cells[order], cells[order])
    return [candidates[index] for index in order[np.argsort(ranks_in_cell, kind="stable")[:KEYPOINT_COUNT]]]
