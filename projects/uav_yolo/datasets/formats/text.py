"""Reading annotation files, within size limits, as bytes, text or rows of numbers."""

from array import array
from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property
from pathlib import Path

import numpy as np

from uav_yolo.core.errors import UserError
from uav_yolo.datasets.formats.source import MAX_BOXES, MAX_COORDINATE

MEGABYTE = 2**20
MAX_LABEL_BYTES = 32 * MEGABYTE
MAX_LINE_LENGTH = 1_000_000

_FULL_WIDTH_TO_ASCII = {code + 0xFEE0: code for code in range(0x21, 0x7F)}
_LINES_PER_ROW = 4  # Allows for blank lines.
_PUNCTUATION_TO_SPACE = str.maketrans(',;"', "   ")


def read_bytes(path: Path, max_bytes: int = MAX_LABEL_BYTES) -> bytes:
    _check_file(path, max_bytes)
    return path.read_bytes()


def read_text(path: Path, max_bytes: int = MAX_LABEL_BYTES) -> str:
    _check_file(path, max_bytes)
    try:
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        line_number = error.object.count(b"\n", 0, error.start) + 1
        raise UserError(f"{path}, line {line_number}: not UTF-8 text. Save the file as UTF-8.") from None


def read_head(path: Path, byte_count: int = 2**12) -> str:
    """Read the start of a file, to recognise its format. Errors are left to the parser of that format."""
    if not path.is_file():
        return ""
    with suppress(OSError), path.open("rb") as file:
        return file.read(byte_count).decode("utf-8-sig", errors="replace")
    return ""


def read_lines(path: Path) -> list[str]:
    """Read the non-blank lines, stripped of whitespace."""
    return [stripped for line in read_text(path).split("\n") if (stripped := line.strip())]


def _check_file(path: Path, max_bytes: int) -> None:
    if not path.is_file():
        raise UserError(f"{path} is not a file. Check the path.")
    if path.stat().st_size > max_bytes:
        raise UserError(f"{path} is larger than the limit of {max_bytes // MEGABYTE} MB. Split it into several files.")


def parse_number(value: object) -> float:
    """Convert `value` to a float of magnitude at most `MAX_COORDINATE`, or raise a `ValueError` that quotes it."""
    # Python would read `1_0` as 10.
    if isinstance(value, int | float) or (isinstance(value, str) and "_" not in value):
        try:
            if abs(number := float(value)) <= MAX_COORDINATE:
                return number
        except ValueError, OverflowError:
            pass
    raise ValueError(f"{value!r:.40} is not a valid number")


class TextLines:
    """A text file with one box on each line, whose fields are separated by commas, semicolons or whitespace."""

    def __init__(self, path: Path, max_rows: int = MAX_BOXES) -> None:
        self.path = path
        text = read_text(path)
        # East Asian input methods type full-width digits and punctuation.
        self._text = text if text.isascii() else text.translate(_FULL_WIDTH_TO_ASCII)
        self._lines = self._text.split("\n", max_line_count := _LINES_PER_ROW * max_rows)
        if len(self._lines) > max_line_count or sum(map(bool, map(str.strip, self._lines))) > max_rows:
            raise UserError(f"{path} has more than {max_rows:,} boxes. Split its images into several.")
        if len(text) > MAX_LINE_LENGTH:
            for line_index, line in enumerate(self._lines):
                if len(line) > MAX_LINE_LENGTH:
                    raise self.create_line_error(line_index, f"more than {MAX_LINE_LENGTH:,} characters")

    def iter_rows(self) -> Iterator[tuple[int, list[str]]]:
        """Yield the index and the fields of each line that is not blank."""
        for line_index, line in enumerate(self._lines):
            if fields := line.translate(_PUNCTUATION_TO_SPACE).split():
                yield line_index, fields

    def create_line_error(self, line_index: int, cause: str) -> UserError:
        excerpt = self._lines[line_index].strip()[:80]
        return UserError(f"{self.path}, line {line_index + 1}: {cause}. Correct the line {excerpt!r}")


class NumberRows(TextLines):
    """A text file whose fields are all numbers.

    Attributes:
        lengths: The count of numbers in each row. Blank lines are not rows.
    """

    def __init__(self, path: Path, max_rows: int = MAX_BOXES) -> None:
        super().__init__(path, max_rows)
        self._values, self.lengths = self._parse_uniform_rows() or self._parse_rows()
        self._starts = self.lengths.cumsum() - self.lengths

    def get_row(self, row_index: int) -> np.ndarray:
        start = self._starts[row_index]
        return self._values[start : start + self.lengths[row_index]]

    def get_columns(self, column_count: int) -> np.ndarray:
        """Return the first `column_count` numbers of every row. No row may be shorter."""
        return self._values[self._starts[:, None] + np.arange(column_count)]

    def format_row_location(self, row_index: int) -> str:
        return f"{self.path}, line {self._line_indices[row_index] + 1}"

    def reject_rows(self, is_invalid: np.ndarray, cause: str) -> None:
        """Raise a `UserError` for the first row at which the mask `is_invalid` is true, if there is one."""
        if is_invalid.any():
            raise self.create_line_error(self._line_indices[is_invalid.argmax()], cause)

    @cached_property
    def _line_indices(self) -> list[int]:
        return [line_index for line_index, _ in self.iter_rows()]

    def _parse_uniform_rows(self) -> tuple[np.ndarray, np.ndarray] | None:
        """Parse the usual file, whose rows are valid and alike, without a Python loop. Returns None for others."""
        if not self._text or self._text.isspace():
            return None
        with suppress(ValueError):
            rows = np.loadtxt(self._lines, delimiter="," if "," in self._text else None, comments=None, ndmin=2)
            if np.abs(rows).max() <= MAX_COORDINATE:
                return rows.ravel(), np.full(len(rows), rows.shape[1])
        return None

    def _parse_rows(self) -> tuple[np.ndarray, np.ndarray]:
        values, lengths = array("d"), []
        for line_index, fields in self.iter_rows():
            try:
                _check_separators(self._lines[line_index], len(fields))
                values.extend(map(parse_number, fields))
            except ValueError as error:
                raise self.create_line_error(line_index, str(error)) from None
            lengths.append(len(fields))
        return np.array(values), np.array(lengths, np.int64)


def _check_separators(line: str, field_count: int) -> None:
    """Reject an empty field or a decimal comma, either of which would silently shift the columns."""
    row, valid_counts = line.rstrip(",; \t"), (0, field_count - 1)
    if row.count(",") not in valid_counts or row.count(";") not in valid_counts:
        raise ValueError("an empty field, a decimal comma or mixed separators")
