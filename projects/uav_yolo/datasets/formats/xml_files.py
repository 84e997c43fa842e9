"""Parsing an XML file within size limits."""

import codecs
from pathlib import Path
from xml.etree.ElementTree import Element, ParseError
from xml.parsers.expat import ErrorString

from defusedxml import DefusedXmlException, ElementTree

from uav_yolo.core.errors import UserError
from uav_yolo.datasets.formats.source import MAX_BOXES
from uav_yolo.datasets.formats.text import MAX_LABEL_BYTES, read_bytes

MAX_ELEMENTS = 15 * MAX_BOXES


def read_xml(path: Path, max_bytes: int = MAX_LABEL_BYTES) -> Element:
    data = read_bytes(path, max_bytes).removeprefix(codecs.BOM_UTF8)
    # The tree takes many times the file's size in memory.
    if data.count(b"<") - data.count(b"</") > MAX_ELEMENTS:
        raise create_xml_error(path, f"more than {MAX_ELEMENTS:,} elements")
    document = data.lstrip()  # XML allows no whitespace before the declaration, but templates write it.
    try:
        return ElementTree.fromstring(document)
    except ParseError as error:
        line_number = error.position[0] + data.count(b"\n", 0, len(data) - len(document))
        cause = f"not valid XML, or not UTF-8 ({ErrorString(error.code)})"
        raise create_xml_error(f"{path}, line {line_number}", cause) from None
    except DefusedXmlException:
        raise create_xml_error(path, "entity declarations are not allowed") from None
    except ValueError, LookupError:
        raise create_xml_error(path, "its declared encoding is not supported; use UTF-8") from None


def create_xml_error(location: object, cause: object) -> UserError:
    return UserError(f"{location}: {cause}. Correct the file or export it again.")
