"""Normalising names that are read from untrusted files."""

import re
import unicodedata

_UNPRINTABLE = re.compile(r"[\x00-\x1f\x7f-\x9f\ud800-\udfff]+")
# Characters outside the category Cf that are also invisible: fillers, variation selectors and the blank Braille cell.
_BLANK = re.compile(
    r"[\u034f\u115f\u1160\u17b4\u17b5\u180b-\u180f\u2800\u3164\ufe00-\ufe0f\uffa0\U000e0100-\U000e01ef]"
)


def normalise_name(text: str) -> str:
    """Remove invisible characters, collapse whitespace and control characters to single spaces, and apply NFC."""
    if not text.isascii():
        text = "".join(character for character in _BLANK.sub("", text) if unicodedata.category(character) != "Cf")
    return unicodedata.normalize("NFC", " ".join(_UNPRINTABLE.sub(" ", text).split()))
