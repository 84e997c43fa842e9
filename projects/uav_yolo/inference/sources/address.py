"""The addresses of live sources, and their form without credentials."""

import os
import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path

from uav_yolo.core.errors import UserError

SCHEMES = ("rtsp", "rtsps", "rtmp", "rtmps", "udp")
_URL_PATTERN = re.compile(r"([A-Za-z][A-Za-z0-9+.-]+)://(.*)", re.DOTALL)
# Some cameras take their credentials in the path.
_SECRET_PARAMETER_PATTERN = re.compile(r"((?:pass\w*|pwd?|token|jwt|key|secret|auth)=)[^&]*", re.IGNORECASE)
# An RTMP address is HOST/APPLICATION/STREAM_KEY.
_STREAM_KEY_PATTERN = re.compile(r"^([^/]*/[^/]+/).+", re.DOTALL)
_HOST = r"(?:[\w.-]*|\[[\w:.%]+\])(?::\d+)?"
_LOCATION_PATTERN = re.compile(rf"{_HOST}(?:/.*)?", re.DOTALL)
_LOCATION_BEFORE_QUERY_PATTERN = re.compile(rf"({_HOST}/[^?@]+)\?\w+=")
# An address whose scheme is missing or mistyped, is inside quotes, or has lost a slash in a `Path`.
_MALFORMED_ADDRESS_PATTERN = re.compile(r"^\W*(?:rt[sm]ps?|udp):|://|[^\\/:]{2}:.*@|\?\w+=", re.IGNORECASE)


@dataclass(frozen=True)
class LiveAddress:
    """A stream's URL or a camera's number. Only `target` holds credentials; `str` and `repr` do not."""

    target: str | int = field(repr=False)

    def __str__(self) -> str:
        return f"camera {self.target}" if isinstance(self.target, int) else redact_url(self.target)


def parse_source(source: str | int | os.PathLike[str]) -> Path | LiveAddress:
    """A number is a camera, unless a file or directory has that name."""
    if isinstance(source, int):
        return LiveAddress(source)
    text = os.fspath(source)
    if isinstance(source, str):
        if re.fullmatch(r"[0-9]{1,2}", text) and not Path(text).exists():
            return LiveAddress(int(text))
        if match := _URL_PATTERN.fullmatch(text):
            if (scheme := match[1].lower()) not in SCHEMES:
                raise UserError(f"{redact_url(text)} is not an RTSP, RTMP or UDP address. Download the file first.")
            return LiveAddress(f"{scheme}://{match[2]}")
    reject_address(text)
    return Path(text)


def reject_address(path: str | os.PathLike[str]) -> None:
    """Raise if `path` resembles an address and is no file, since messages about a missing file would quote it."""
    if _MALFORMED_ADDRESS_PATTERN.search(os.fspath(path)) and not os.path.lexists(path):
        raise UserError(
            "A source resembles an address and is not a file; it is not shown, since it may hold a password. A live "
            "source has the form rtsp://USER:PASSWORD@HOST/PATH, and is passed to `detect` or `Detector.video` as text."
        )


def redact_url(url: str) -> str:
    """Remove the user, password, stream key and query, even if they contain unescaped `@`, `/`, `?` or `#`."""
    scheme, _, remainder = url.partition("://")
    remainder = re.sub(r"^[^/?]*@", "", remainder)
    # An `@` in a query, as in an email address, does not end a password.
    if match := _LOCATION_BEFORE_QUERY_PATTERN.match(remainder):
        remainder = match[1]
    location = _SECRET_PARAMETER_PATTERN.sub(r"\1***", remainder).rpartition("@")[2].partition("?")[0]
    if scheme.lower().startswith("rtmp"):
        location = _STREAM_KEY_PATTERN.sub(r"\1***", location)
    return f"{scheme}://{location if _LOCATION_PATTERN.fullmatch(location) else '***'}"


def redact_arguments(message: str, arguments: Iterable[str]) -> str:
    """Redact each URL among the command-line `arguments` that `message` quotes."""
    urls = {match[0] for match in map(_URL_PATTERN.search, arguments) if match}
    for url in sorted(urls, key=len, reverse=True):
        for quoted_url in (url, repr(url)[1:-1]):
            message = message.replace(quoted_url, redact_url(url))
    return message
