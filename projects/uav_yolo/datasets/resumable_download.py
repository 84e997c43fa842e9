"""HTTP downloads that resume after an interruption."""

import http.client
import urllib.error
import urllib.request
from pathlib import Path

from rich.progress import DownloadColumn

from uav_yolo.core.errors import UserError
from uav_yolo.core.terminal import create_progress_bar

_TIMEOUT_SECONDS = 60
_CHUNK_BYTES = 2**20
_NETWORK_ERRORS = (urllib.error.URLError, http.client.HTTPException, ConnectionError, TimeoutError, ValueError)


def download_file(url: str, path: Path, description: str, max_bytes: int) -> None:
    """Download `url` to `path`, which is created only once it is complete. The caller verifies the content."""
    partial_path = path.with_suffix(".part")
    try:
        _download_remainder(url, partial_path, description, max_bytes)
    except urllib.error.HTTPError as error:
        raise UserError(
            f"{url} returned HTTP {error.code} {error.reason}. Retry later, or try another --url."
        ) from None
    except _NETWORK_ERRORS as error:
        raise UserError(
            f"Could not download {url} ({getattr(error, 'reason', error)}). "
            "Run the command again to resume the download, or try another --url."
        ) from None
    partial_path.replace(path)


def _download_remainder(url: str, partial_path: Path, description: str, max_bytes: int) -> None:
    byte_count = partial_path.stat().st_size if partial_path.exists() else 0
    request = urllib.request.Request(url, headers={"Range": f"bytes={byte_count}-"} if byte_count else {})
    try:
        response = urllib.request.urlopen(request, timeout=_TIMEOUT_SECONDS)
    except urllib.error.HTTPError as error:
        if byte_count and error.code == http.HTTPStatus.REQUESTED_RANGE_NOT_SATISFIABLE:
            return  # The partial file already has every byte.
        raise
    if response.status != http.HTTPStatus.PARTIAL_CONTENT:
        byte_count = 0
    total_bytes = None if response.length is None else byte_count + response.length
    mode = "ab" if byte_count else "wb"
    with response, partial_path.open(mode) as file, create_progress_bar(DownloadColumn()) as progress:
        task = progress.add_task(description, total=total_bytes, completed=byte_count)
        while chunk := response.read1(_CHUNK_BYTES):
            byte_count += len(chunk)
            if max(byte_count, total_bytes or 0) > max_bytes:
                raise UserError(f"{url} is larger than the limit of {max_bytes // 2**30} GB. Check --url.")
            file.write(chunk)
            progress.update(task, completed=byte_count)
    if total_bytes is not None and byte_count < total_bytes:
        raise ConnectionError(f"the connection closed after {byte_count:,} of {total_bytes:,} bytes")
