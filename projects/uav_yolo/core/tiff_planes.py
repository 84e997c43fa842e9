"""Decoding 16-bit colour TIFFs with separate planes, which OpenCV misreads and Pillow reduces to their high bytes."""

import io

import numpy as np
from PIL import TiffImagePlugin, TiffTags
from PIL.ExifTags import Base as Tag

_SEPARATE_PLANES = 2
_BLACK_IS_ZERO = 1
_SHARED_TAGS = (
    Tag.ImageWidth,
    Tag.ImageLength,
    Tag.Compression,
    Tag.Predictor,
    Tag.Orientation,
    Tag.RowsPerStrip,
    Tag.TileWidth,
    Tag.TileLength,
)
_HEADER_BYTES = 8


def has_separate_planes(image: TiffImagePlugin.TiffImageFile) -> bool:
    return image.tag_v2.get(Tag.PlanarConfiguration) == _SEPARATE_PLANES


def decode_colour_planes(image: TiffImagePlugin.TiffImageFile) -> np.ndarray:
    """Return (height, width, 3) uint16 BGR. The image must not have been decoded yet."""
    assert image.fp
    image.fp.seek(0)
    data = image.fp.read()
    return np.dstack([_decode_plane(image.tag_v2, data, plane_index) for plane_index in (2, 1, 0)])


def _decode_plane(tags: TiffImagePlugin.ImageFileDirectory_v2, data: bytes, plane_index: int) -> np.ndarray:
    """Prefix the file's `data` with a directory that describes one of its planes as a grey image."""
    is_tiled = Tag.TileOffsets in tags
    block_tags = (Tag.TileOffsets, Tag.TileByteCounts) if is_tiled else (Tag.StripOffsets, Tag.StripByteCounts)
    plane_tags = TiffImagePlugin.ImageFileDirectory_v2(prefix=tags.prefix)
    plane_tags.update({tag: tags[tag] for tag in _SHARED_TAGS if tag in tags})
    plane_tags.update({Tag.BitsPerSample: 16, Tag.PhotometricInterpretation: _BLACK_IS_ZERO})
    for tag in block_tags:
        block_count = len(tags[tag]) // tags[Tag.SamplesPerPixel]
        plane_tags.tagtype[tag] = TiffTags.LONG
        plane_tags[tag] = tags[tag][plane_index * block_count :][:block_count]
    if is_tiled:  # Pillow shifts only the offsets of strips past the directory.
        prefix_length = _HEADER_BYTES + len(plane_tags.tobytes())
        plane_tags[Tag.TileOffsets] = tuple(offset + prefix_length for offset in plane_tags[Tag.TileOffsets])
    file = io.BytesIO()
    plane_tags.save(file)
    file.write(data)
    file.seek(0)
    with TiffImagePlugin.TiffImageFile(file) as plane:
        return np.asarray(plane).astype(np.uint16, copy=False)
