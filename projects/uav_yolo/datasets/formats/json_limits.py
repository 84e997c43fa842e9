"""Limits on JSON text. Parsed, it takes many times its size in memory, depending on what it consists of."""

from pathlib import Path

from uav_yolo.core.errors import UserError
from uav_yolo.datasets.formats.text import MEGABYTE, read_text

MAX_FILE_BYTES = 512 * MEGABYTE
MAX_CONTAINERS = 6_000_000
MAX_STRINGS = 30_000_000
MAX_VALUES = 70_000_000


def read_json_text(path: Path, max_containers: int = MAX_CONTAINERS) -> str:
    """Read a file that is small enough to parse. Counting punctuation gives upper bounds without parsing."""
    text = read_text(path, MAX_FILE_BYTES)
    for count, limit, kind in (
        (text.count("{") + text.count("["), max_containers, "objects and arrays"),
        (text.count('"') // 2, MAX_STRINGS, "keys and strings"),
        (text.count(","), MAX_VALUES, "values"),
    ):
        if count > limit:
            raise UserError(f"{path} has more than {limit:,} JSON {kind}. Use fewer boxes.")
    return text
