"""Rendered rocks, bushes, huts and tree shadows."""

from typing import NamedTuple

import cv2
import numpy as np

from uav_yolo.core.oriented import rotate_vectors

# A relief has this multiple of the image's resolution, for antialiasing.
SUPERSAMPLING = 2
FACET_COUNT = 10
# The fraction of its square that a structure spans, which leaves a margin for its shadow.
STRUCTURE_EXTENT = 0.45
SHADOW_STEP_COUNT = 10
# On ground that is darker than this, as at night, a relief is darker too.
DAYLIGHT_BRIGHTNESS = 100


class Relief(NamedTuple):
    """A square height field, with each pixel's BGR albedo. Without an albedo, only its shadow is in the image."""

    heights: np.ndarray
    albedo: np.ndarray | None


class Shading(NamedTuple):
    """A lit relief: each pixel multiplies the ground by `gain`, and adds `offset` in daylight."""

    gain: np.ndarray
    offset: np.ndarray


def sample_log_uniform(low: float, high: float, rng: np.random.Generator) -> float:
    return low * (high / low) ** rng.random()


def sample_noise(side: int, cell_count: int, rng: np.random.Generator) -> np.ndarray:
    """Smooth normal noise with `cell_count` independent values along each side."""
    return cv2.resize(rng.standard_normal((cell_count, cell_count), np.float32), (side, side))


def sample_texture(side: int, rng: np.random.Generator) -> np.ndarray:
    """(side, side, 1) factors for an albedo: stains and grain."""
    stains = rng.uniform(0.02, 0.18) * sample_noise(side, side // 7 + 2, rng)
    grain = rng.uniform(0.02, 0.15) * sample_noise(side, side // 2, rng)
    return (1 + stains + grain).clip(0)[..., None]


def sample_stone_colour(rng: np.random.Generator) -> np.ndarray:
    warmth = rng.uniform(-0.06, 0.2)
    return rng.uniform(70, 225) * (np.array([1 - warmth, 1, 1 + warmth / 2]) + rng.normal(0, 0.03, 3))


def sample_axes(radius: int, max_elongation: float, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """Each pixel's coordinates along and across a rotated shape, in units of `radius` and of its half width."""
    y, x = np.mgrid[-radius:radius, -radius:radius].astype(np.float32) / radius
    u, v = rotate_vectors(x, y, np.float32(rng.uniform(0, np.pi)))
    return u, v * rng.uniform(1, max_elongation)


def sample_rock_heights(radius: int, rng: np.random.Generator) -> np.ndarray:
    """A convex polyhedron's heights, in a square of side 2 * `radius`."""
    u, v = sample_axes(radius, max_elongation=1.9, rng=rng)
    # Every second facet is a steep side, and the others form the top.
    azimuths = (np.arange(FACET_COUNT) + rng.uniform(-0.7, 0.7, FACET_COUNT)) * 2 * np.pi / FACET_COUNT
    is_side = np.arange(FACET_COUNT) % 2 == 0
    slopes = np.where(is_side, rng.uniform(1.5, 5, FACET_COUNT), rng.uniform(0.1, 1.2, FACET_COUNT))
    apexes = np.where(is_side, slopes * rng.uniform(0.5, 0.9, FACET_COUNT), rng.uniform(0.7, 1.1, FACET_COUNT))
    distances = u[..., None] * np.cos(azimuths) + v[..., None] * np.sin(azimuths)
    heights = np.minimum((apexes - slopes * distances).min(axis=-1), 5 * (1 - np.hypot(u, v)))
    return radius * rng.uniform(0.6, 1.3) * heights.clip(0)


def sample_rocks(side: int, rock_count: int, rng: np.random.Generator) -> Relief:
    heights, albedo = np.zeros((side, side), np.float32), np.zeros((side, side, 3), np.float32)
    colour = sample_stone_colour(rng)
    for index in range(rock_count):
        # The first rock is the largest, and lies in the middle.
        relative_radius = sample_log_uniform(0.4, 1, rng) if index else 1
        radius = max(int(relative_radius * side / 4 / rock_count**0.2), 2)
        max_offset = side / 3 - radius / 2
        offset = rng.normal(0, side / 7, 2).clip(-max_offset, max_offset) if index else np.zeros(2)
        left, top = (side / 2 + offset - radius).astype(int)
        region = np.s_[top : top + 2 * radius, left : left + 2 * radius]
        rock = sample_rock_heights(radius, rng)
        albedo[region][rock > heights[region]] = colour * rng.uniform(0.75, 1.15)
        heights[region] = np.maximum(heights[region], rock)
    return Relief(heights, albedo * sample_texture(side, rng))


def sample_structure(side: int, rng: np.random.Generator) -> Relief:
    """A block or a hut, whose top is flat, pitched or ribbed, as those of benches and stacked pipes are."""
    u, v = sample_axes(side // 2, max_elongation=3, rng=rng)
    distance = (np.hypot(u, v) if rng.random() < 0.2 else np.maximum(np.abs(u), np.abs(v))) / STRUCTURE_EXTENT
    ribs = np.abs(np.cos(np.pi / 2 * rng.integers(2, 8) * (u if rng.random() < 0.5 else v) / STRUCTURE_EXTENT))
    tops = [np.ones_like(u), 1.4 - np.abs(v), 1.5 - distance / 2, 0.6 + 0.4 * ribs, 1 - 0.7 * (np.hypot(u, v) < 0.2)]
    heights = side * rng.uniform(0.05, 0.2) * tops[rng.integers(len(tops))] * (distance < 1)
    colour = sample_stone_colour(rng) * (rng.uniform(0.4, 1.1, 3) if rng.random() < 0.4 else 1.1)
    return Relief(heights.astype(np.float32), colour * sample_texture(len(heights), rng) ** 0.4)


def sample_foliage(side: int, is_visible: bool, rng: np.random.Generator) -> Relief:
    y, x = np.mgrid[-1 : 1 : side * 1j, -1 : 1 : side * 1j].astype(np.float32)
    crown = 1 - (np.hypot(x, y) / 0.5) ** 2
    branches = rng.uniform(0.2, 0.8) * sample_noise(side, int(rng.integers(5, 12)), rng)
    leaves = sample_noise(side, side // int(rng.integers(3, 7)) + 2, rng)
    density = crown + branches + rng.uniform(0.3, 1) * leaves - rng.uniform(0, 0.5)
    heights = side / 8 * np.sqrt(density.clip(0, 2))
    colour = rng.uniform(60, 170) * np.array([rng.uniform(0.35, 0.8), 1, rng.uniform(0.65, 1.1)])
    return Relief(heights, colour * (1 + 0.2 * leaves[..., None]) if is_visible else None)


def sample_relief(rng: np.random.Generator) -> Relief:
    def sample_side(low: int, high: int) -> int:
        return round(SUPERSAMPLING * sample_log_uniform(low, high, rng))

    match rng.choice(["rock", "pile", "structure", "bush", "shadow"], p=[0.42, 0.2, 0.15, 0.1, 0.13]):
        case "rock":
            return sample_rocks(sample_side(18, 110), 1, rng)
        case "pile":
            return sample_rocks(sample_side(40, 180), round(sample_log_uniform(3, 60, rng)), rng)
        case "structure":
            return sample_structure(sample_side(24, 140), rng)
        case "bush":
            return sample_foliage(sample_side(20, 100), True, rng)
        case _:
            return sample_foliage(sample_side(30, 130), False, rng)


def compute_shadow(heights: np.ndarray, sun_direction: np.ndarray, slope: float) -> np.ndarray:
    """1 where the relief hides the sun, whose rays rise by `slope` a pixel along the x, y `sun_direction`."""
    horizon = np.zeros_like(heights)
    for distance in np.linspace(0, heights.max() / slope, SHADOW_STEP_COUNT + 1)[1:]:
        translation = np.column_stack([np.eye(2), -distance * sun_direction])
        horizon = np.maximum(horizon, cv2.warpAffine(heights, translation, heights.shape) - distance * slope)
    return (horizon > heights + 0.5).astype(np.float32)


def sample_shading(relief: Relief, rng: np.random.Generator) -> Shading:
    """The relief under a random sun."""
    azimuth, elevation = rng.uniform(0, 2 * np.pi), np.radians(rng.uniform(35, 70))
    sun_direction = np.array([np.cos(azimuth), np.sin(azimuth)])
    # Skylight is blue, and so are shadows.
    ambient = rng.uniform(0.15, 0.6) * (1 + rng.uniform(0, 0.25) * np.array([1, 0, -0.5]))
    if relief.albedo is None:
        gain, offset = 1 - (1 - ambient) * (relief.heights > 0)[..., None], np.zeros((*relief.heights.shape, 3))
    else:
        sunlight = 1 - compute_shadow(relief.heights, sun_direction, np.tan(elevation))[..., None]
        gradient = np.stack(np.gradient(relief.heights)[::-1], axis=-1)
        incidence = (1 - gradient @ sun_direction / np.tan(elevation)) / np.sqrt(1 + (gradient**2).sum(axis=-1))
        is_covered = (relief.heights > 0)[..., None]
        gain = ~is_covered * (ambient + (1 - ambient) * sunlight)
        light = ambient + (1 - ambient) * sunlight * incidence.clip(0)[..., None]
        offset = is_covered * relief.albedo * light
    blur = rng.uniform(0.3, 1.1)
    return Shading(*(cv2.GaussianBlur(layer.astype(np.float32), (0, 0), blur) for layer in (gain, offset)))


def apply_shading(shading: Shading, ground: np.ndarray) -> np.ndarray:
    """The square of BGR pixels `ground` with the relief on it, resized to fit."""
    gain, offset = (cv2.resize(layer, ground.shape[:2], interpolation=cv2.INTER_AREA) for layer in shading)
    exposure = min(ground.max(axis=2).mean() / DAYLIGHT_BRIGHTNESS, 1.1)
    return (ground * gain + exposure * offset).round().clip(0, 255).astype(np.uint8)
