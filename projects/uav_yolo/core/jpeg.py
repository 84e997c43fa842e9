"""Detecting truncated JPEG files that libjpeg decodes without an error."""

import io
import re

from PIL import JpegImagePlugin

from uav_yolo.core.pillow_limit import suspend_pillow_limit

_END_MARKER = b"\xff\xd9"
# The marker and the header's length, then the component count.
_SCAN_HEADER_PATTERN = re.compile(rb"\xff\xda\x00[\x08\x0a\x0c\x0e]([\x01-\x04])")
_COEFFICIENT_COUNT = 64
# Arbitrary entropy-coded data, once after each restart marker, since the decoder may be waiting for any of them.
_PROBE_DATA = b"".join(bytes([*range(1, 250, 3), 0xFF, marker]) for marker in range(0xD0, 0xD8)) * 2


def load_complete_jpeg(image: JpegImagePlugin.JpegImageFile) -> None:
    """Decode an image that has just been opened.

    Raises:
        EOFError: Its data ends early, even if an end marker was appended.
    """
    assert image.fp
    scan_offset = image.fp.tell()
    image.fp.seek(0)
    data = image.fp.read()
    end_offset = data.find(_END_MARKER, scan_offset)
    if end_offset < 0:
        raise EOFError("the end-of-image marker is missing")
    image.load()
    if image.info.get("progressive"):
        scans = data[data.rfind(b"\xff\xda", 0, scan_offset) : end_offset]
        if _count_final_coefficients(scans) < _COEFFICIENT_COUNT * len(image.getbands()):
            raise EOFError("its last progressive scans are missing")
    elif _may_end_in_padding(image) and _expects_more_data(data[:end_offset]):
        raise EOFError("its data ends before the last row")


def _count_final_coefficients(scans: bytes) -> int:
    """Count the coefficients, over all components, whose lowest bit is in one of the progressive `scans`."""
    coefficient_count = 0
    for header in _SCAN_HEADER_PATTERN.finditer(scans):
        component_count = header[1][0]
        offset = header.end() + 2 * component_count
        first_index, last_index, bit_positions = scans[offset : offset + 3]
        if bit_positions & 0x0F == 0:
            coefficient_count += component_count * (last_index - first_index + 1)
    return coefficient_count


def _may_end_in_padding(image: JpegImagePlugin.JpegImageFile) -> bool:
    """libjpeg fills the blocks for which it has no data with mid-grey."""
    last_pixel = image.crop((image.width - 1, image.height - 1, image.width, image.height)).tobytes()
    return all(abs(sample - 128) <= 1 for sample in last_pixel)


def _expects_more_data(data: bytes) -> bool:
    """Whether appending to `data`, which has no end marker, changes the pixels. A complete scan ignores it."""
    return _decode_thumbnail(data + _END_MARKER) != _decode_thumbnail(data + _PROBE_DATA + _END_MARKER)


def _decode_thumbnail(data: bytes) -> bytes:
    with suspend_pillow_limit():
        image = JpegImagePlugin.JpegImageFile(io.BytesIO(data))
    with image:
        image.draft(None, (1, 1))
        return image.tobytes()
