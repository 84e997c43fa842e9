"""Mosaic, scale, shift, rotation, flip and colour as one inverse mapping from output pixels to source pixels."""

from typing import NamedTuple

import torch
from torch import Tensor

from uav_yolo.core.letterbox import PAD_VALUE
from uav_yolo.core.oriented import rotate_vectors


class Tiles(NamedTuple):
    """A `Layout` on the device, with each source given by its `start` and `pitch` in the pool, and its `size`."""

    start: Tensor
    pitch: Tensor
    size: Tensor
    corner: Tensor
    seam: Tensor
    scale: Tensor
    flips: Tensor
    transposed: Tensor
    mixup_weights: Tensor
    gains: Tensor
    angles: Tensor


class _Neighbours(NamedTuple):
    """Along one axis: the source pixels on either side of a position, the second's weight, and whether it is hit."""

    before: Tensor
    after: Tensor
    weight: Tensor
    is_inside: Tensor


def render_tiles(pixels: Tensor, tiles: Tiles, side: int, rotates: bool = False) -> Tensor:
    """The batch as (batch, side, side, 3) BGR bytes, from a (total, 3) pool of pixels.

    Without `rotates` the angles must be 0, which allows a faster mapping.
    """
    centres = torch.arange(side, device=pixels.device) + 0.5
    x, y = torch.where(tiles.flips[..., None], side - centres, centres).unbind(1)
    is_right = (x >= tiles.seam[:, :1])[:, None, :]
    is_below = (y >= tiles.seam[:, 1:])[:, :, None]
    columns, rows = (_map_rotated_pixels if rotates else _map_upright_pixels)(tiles, x, y, is_right, is_below)

    def gather_planes(indices: Tensor) -> Tensor:
        # With the channels last, a CPU cannot vectorise the interpolation or the colour jitter.
        gathered = pixels.index_select(0, indices.flatten()).view(*indices.shape, 3)
        return gathered.movedim(-1, 0).contiguous().float()

    def sample_row(row_start: Tensor) -> Tensor:
        return gather_planes(row_start + columns.before).lerp(gather_planes(row_start + columns.after), columns.weight)

    planes = sample_row(rows.before).lerp(sample_row(rows.after), rows.weight)
    planes = planes.where(columns.is_inside & rows.is_inside, PAD_VALUE)
    return jitter_colour(planes, tiles.gains).round().byte().movedim(0, -1).contiguous()


def apply_transposition(images: Tensor, transposed: Tensor) -> Tensor:
    """Swap the rows and columns of the (batch, side, side, 3) `images` for which `transposed` is true."""
    return torch.where(transposed[:, None, None, None], images.transpose(1, 2), images).contiguous()


def apply_mixup(images: Tensor, weights: Tensor) -> Tensor:
    """Blend each of the (batch, side, side, 3) `images` with the previous one, which gets its entry of `weights`."""
    return images.float().lerp(images.roll(1, dims=0).float(), weights[:, None, None, None]).round().byte()


def jitter_colour(planes: Tensor, gains: Tensor) -> Tensor:
    """Multiply hue, saturation and value of (3, batch, height, width) BGR floats by (batch, 3) `gains`."""
    blue, green, red = planes.unbind()
    hue_gain, saturation_gain, value_gain = gains[:, :, None, None].unbind(1)
    value = blue.maximum(green).maximum(red)
    chroma = value - blue.minimum(green).minimum(red)
    non_red_hue = torch.where(value == green, blue - red + 2 * chroma, red - green + 4 * chroma)
    sixths = torch.where(value == red, green - blue, non_red_hue) / chroma.clamp(min=1e-6)
    sixths = torch.where(sixths < 0, sixths + 6, sixths) * hue_gain
    sixths = torch.where(sixths >= 6, sixths - 6, sixths)
    saturation = (chroma / value.clamp(min=1e-6) * saturation_gain).clamp(max=1)
    value = (value * value_gain).clamp(max=255)
    chroma = value * saturation
    # How far each channel lies below the brightest: a trapezium around the hue opposite to its own.
    deficits = (sixths - 4).abs().minimum(sixths + 2) - 1, (sixths - 2).abs() - 1, 2 - (sixths - 3).abs()
    return torch.stack([value - chroma * deficit.clamp(0, 1) for deficit in deficits])


def _map_upright_pixels(
    tiles: Tiles, x: Tensor, y: Tensor, is_right: Tensor, is_below: Tensor
) -> tuple[_Neighbours, _Neighbours]:
    """Each output pixel's source columns, and the starts of its source rows in the pool. All are (batch, side, side).

    A tile's source column depends on x alone and its row on y alone, so each pixel only chooses between two tiles.
    """
    scale = tiles.scale[:, None, None]
    columns, rows = (
        _find_neighbours((position[:, None] - tiles.corner[..., axis, None]) / scale, tiles.size[..., axis, None])
        for axis, position in enumerate((x, y))
    )
    rows = _convert_to_row_starts(rows, tiles.start[..., None], tiles.pitch[..., None])
    return (
        _Neighbours(*(_select_columns(values, is_right, is_below) for values in columns)),
        _Neighbours(*(_select_rows(values, is_right, is_below) for values in rows)),
    )


def _map_rotated_pixels(
    tiles: Tiles, x: Tensor, y: Tensor, is_right: Tensor, is_below: Tensor
) -> tuple[_Neighbours, _Neighbours]:
    """As `_map_upright_pixels`, for tiles that are rotated about the centres of their windows."""

    def select_tile(values: Tensor) -> Tensor:
        return _select_columns(values[..., None], is_right, is_below)

    side = x.shape[1]
    left_x, top_y = (tiles.seam.clamp(0, side) / 2).unbind(1)
    pivot_x = torch.stack([left_x, left_x + side / 2] * 2, dim=1)
    pivot_y = torch.stack([top_y, top_y, top_y + side / 2, top_y + side / 2], dim=1)
    rotated_pivots = rotate_vectors(pivot_x, pivot_y, -tiles.angles[:, None], torch)
    rotated = rotate_vectors(x[:, None, :], y[:, :, None], -tiles.angles[:, None, None], torch)
    neighbours = []
    for axis, pivot in enumerate((pivot_x, pivot_y)):
        shift = select_tile(pivot - rotated_pivots[axis] - tiles.corner[..., axis])
        source = (rotated[axis] + shift) / tiles.scale[:, None, None]
        neighbours.append(_find_neighbours(source, select_tile(tiles.size[..., axis].float())))
    return neighbours[0], _convert_to_row_starts(neighbours[1], select_tile(tiles.start), select_tile(tiles.pitch))


def _select_columns(values: Tensor, is_right: Tensor, is_below: Tensor) -> Tensor:
    """From (batch, 4 tiles, columns) to each pixel's value."""
    top, bottom = torch.where(is_right, values[:, 1::2], values[:, 0::2]).unbind(1)
    return torch.where(is_below, bottom[:, None], top[:, None])


def _select_rows(values: Tensor, is_right: Tensor, is_below: Tensor) -> Tensor:
    """From (batch, 4 tiles, rows) to each pixel's value."""
    left, right = torch.where(is_below.transpose(1, 2), values[:, 2:], values[:, :2]).unbind(1)
    return torch.where(is_right, right[..., None], left[..., None])


def _find_neighbours(source: Tensor, length: Tensor) -> _Neighbours:
    """`source` is a position along an axis of the source image, which has `length` pixels."""
    last = length - 1
    clamped = (source - 0.5).clamp(min=0).minimum(last)
    before = clamped.floor()
    after = (before + 1).minimum(last)
    return _Neighbours(before.long(), after.long(), clamped - before, (source >= 0) & (source < length))


def _convert_to_row_starts(rows: _Neighbours, start: Tensor, pitch: Tensor) -> _Neighbours:
    return rows._replace(before=start + rows.before * pitch, after=start + rows.after * pitch)
