"""Copying a photo's EXIF and XMP metadata into its annotated JPEG."""

import re
import struct
import warnings
from pathlib import Path

from PIL import ExifTags, Image

from uav_yolo.core.images import open_image_file

Tag = ExifTags.Base

APP1_MARKER = b"\xff\xe1"
MAX_SEGMENT_BYTES = 65_533
XMP_PREFIX = b"http://ns.adobe.com/xap/1.0/\0"
# The other tags of the first directory describe the original's pixels, such as its orientation or a TIFF's strips.
DESCRIPTIVE_TAGS = (Tag.ImageDescription, Tag.Make, Tag.Model, Tag.Software, Tag.DateTime, Tag.Artist, Tag.Copyright)
_XMP_ORIENTATION_PATTERN = re.compile(rb"(tiff:Orientation(?:\s*=\s*[\"']|>))\d")


def read_metadata_segments(path: Path) -> bytes:
    """JPEG segments for an upright copy of the image. Metadata that is corrupt or too long is omitted."""
    with open_image_file(path) as image, warnings.catch_warnings(action="ignore"):
        payloads = [_encode_exif(image)]
        if isinstance(xmp := image.info.get("xmp"), bytes):
            payloads.append(XMP_PREFIX + _XMP_ORIENTATION_PATTERN.sub(rb"\g<1>1", xmp))
    valid_payloads = (payload for payload in payloads if 0 < len(payload) <= MAX_SEGMENT_BYTES)
    return b"".join(APP1_MARKER + struct.pack(">H", len(payload) + 2) + payload for payload in valid_payloads)


def _encode_exif(image: Image.Image) -> bytes:
    try:
        # A PNG's own `getexif` would decode its pixels.
        original, copy = Image.Image.getexif(image), Image.Exif()
        copy.update({tag: original[tag] for tag in DESCRIPTIVE_TAGS if tag in original})
        camera_tags, gps_tags = (dict(original.get_ifd(ifd)) for ifd in (ExifTags.IFD.Exif, ExifTags.IFD.GPSInfo))
        # These hold offsets into the original file.
        for tag in (Tag.MakerNote, Tag.ExifInteroperabilityOffset):
            camera_tags.pop(tag, None)
        directories = {ExifTags.IFD.Exif: camera_tags, ExifTags.IFD.GPSInfo: gps_tags}
        copy.update({ifd: tags for ifd, tags in directories.items() if tags})
        return copy.tobytes() if copy else b""
    except Exception:  # Pillow raises almost any type for a tag whose value does not match its declared type.
        return b""
