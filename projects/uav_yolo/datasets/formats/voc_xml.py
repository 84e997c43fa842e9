"""Parsing one Pascal VOC XML file, with axis-aligned boxes, roLabelImg's oriented ones or quadrilaterals."""

import math
from pathlib import Path
from xml.etree.ElementTree import Element

from uav_yolo.core.names import normalise_name
from uav_yolo.datasets.formats.crowd_flags import has_crowd_flag
from uav_yolo.datasets.formats.shapes import ImageShapes, ShapeKind
from uav_yolo.datasets.formats.text import parse_number
from uav_yolo.datasets.formats.xml_files import create_xml_error, read_xml

_CORNER_TAGS = ("x1", "y1", "x2", "y2", "x3", "y3", "x4", "y4")


def read_voc_file(path: Path) -> ImageShapes:
    root = read_xml(path)
    if root.tag.lower() != "annotation":
        raise create_xml_error(path, f"expected Pascal VOC's <annotation>, not <{root.tag:.40}>")
    try:
        declared_size = _parse_size(root, "width"), _parse_size(root, "height")
    except ValueError as error:
        raise create_xml_error(path, error) from None
    shapes = ImageShapes(lambda number: f"{path}, object {number}", declared_size)
    for number, element in enumerate(root.findall("object"), start=1):
        try:
            if not (name := normalise_name(element.findtext("name", ""))):
                raise ValueError("<object> has no <name>")
            shapes.add_shape(name, *_parse_shape(element), number, is_crowd=_parse_crowd_flags(element))
        except ValueError as error:
            raise create_xml_error(shapes.format_location(number), error) from None
    return shapes


def _parse_crowd_flags(element: Element) -> bool:
    """CVAT writes flags other than `difficult` among the attributes."""
    attributes = {item.findtext("name"): item.findtext("value") for item in element.findall("attributes/attribute")}
    return has_crowd_flag({child.tag: child.text for child in element}, attributes)


def _parse_size(root: Element, tag: str) -> float:
    size = root.find("size")
    return _parse_child(size, tag) if size is not None and size.findtext(tag, "").strip() else 0.0


def _parse_shape(element: Element) -> tuple[ShapeKind, list[float]]:
    if (box := element.find("robndbox")) is not None:
        return ShapeKind.ORIENTED_BOX, [_parse_child(box, tag) for tag in ("cx", "cy", "w", "h", "angle")]
    if (box := element.find("bndbox")) is not None:
        coordinates = [_parse_child(box, tag) for tag in ("xmin", "ymin", "xmax", "ymax")]
        return ShapeKind.BOX, [*coordinates, _parse_rotation(element)]
    if (polygon := element.find("polygon")) is not None:
        if polygon.find("x5") is not None:
            raise ValueError("<polygon> has more than four corners, and there is no <bndbox>")
        return ShapeKind.QUADRILATERAL, [_parse_child(polygon, tag) for tag in _CORNER_TAGS]
    if (point := element.find("point")) is not None:
        # DroneVehicle has a few stray points. They become empty boxes, which are reported and not trained on.
        return ShapeKind.BOX, [_parse_child(point, tag) for tag in "xyxy"]
    raise ValueError("<object> has no <bndbox>, <robndbox> or <polygon>")


def _parse_rotation(element: Element) -> float:
    """Return CVAT's `rotation` attribute, converted from degrees to radians."""
    attributes = element.find("attributes")
    rotation = None if attributes is None else attributes.find("attribute[name='rotation']")
    return 0.0 if rotation is None else math.radians(_parse_child(rotation, "value"))


def _parse_child(parent: Element, tag: str) -> float:
    if (text := parent.findtext(tag)) is None:
        raise ValueError(f"<{parent.tag}> has no <{tag}>")
    try:
        return parse_number(text)
    except ValueError as error:
        raise ValueError(f"in <{tag}>, {error}") from None
