import io
import threading
import zipfile
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
from filelock import FileLock

from uav_yolo.cli import main
from uav_yolo.datasets import download
from uav_yolo.datasets.reading import open_dataset

TRAIN = "VisDrone2019-DET-train"


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        mirror, body = self.server, self.server.files.get(self.path[1:])
        range_header = self.headers["Range"] if mirror.honours_ranges else None
        start = int(range_header.removeprefix("bytes=").rstrip("-")) if range_header else 0
        mirror.requests.append((self.path[1:], start))
        if body is None or start >= len(body):
            return self.send_error(404 if body is None else 416)
        self.send_response(206 if range_header else 200)
        self.send_header("Content-Length", len(body) - start)
        self.end_headers()
        return self.wfile.write(body[start : mirror.truncate_at])

    def log_message(self, *_):
        pass


def create_zip(members):
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w") as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return file.getvalue()


@pytest.fixture
def members(scene):
    image = (scene.write({"a.jpg": None}) / "a.jpg").read_bytes()
    return {"images/a.jpg": image, "annotations/a.txt": scene.visdrone + "1,1,5,5,0,0,0,0"}


@pytest.fixture
def mirror(members, monkeypatch):
    """A loopback server with a one-image archive of each split; that of test-dev has no top-level directory."""
    server = HTTPServer(("127.0.0.1", 0), Handler)
    server.files, server.requests, server.truncate_at, server.honours_ranges = {}, [], None, True
    for split, archive in download.ARCHIVES.items():
        prefix = "" if split == "test" else f"{archive.name}/"
        prefixed_members = {prefix + name: content for name, content in members.items()}
        server.files[f"{archive.name}.zip"] = create_zip(
            prefixed_members | {"__MACOSX/images/._a.jpg": "", "run.sh": ""}
        )
        monkeypatch.setitem(download.ARCHIVES, split, download.Archive(archive.name, 1, 2))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    yield server
    server.shutdown()
    server.server_close()


@pytest.fixture
def output_directory(tmp_path):
    return tmp_path / "data" / "visdrone"


@pytest.fixture
def run_get(mirror, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    url = f"http://127.0.0.1:{mirror.server_port}/"
    return lambda *options: main(["data", "get", "visdrone", "--url", url, *options])


def test_each_split_is_downloaded_once_without_leftover_files(run_get, mirror, output_directory):
    assert run_get() == run_get() == 0
    assert len(mirror.requests) == 3
    dataset = open_dataset(output_directory)
    assert [dataset.read(split).is_object.sum() for split in ("train", "val", "test")] == [2, 2, 2]
    file_names = {path.name for path in output_directory.rglob("*") if path.is_file() and path.suffix != ".lock"}
    assert file_names == {"a.jpg", "a.txt"}


@pytest.mark.parametrize("honours_ranges", [True, False])
def test_interrupted_download_resumes(run_get, mirror, output_directory, capsys, honours_ranges):
    mirror.truncate_at, mirror.honours_ranges = 300, honours_ranges
    assert run_get("--splits", "train") == 1
    assert "Run the command again" in capsys.readouterr().err
    assert not (output_directory / TRAIN).exists()
    mirror.truncate_at = None
    assert run_get("--splits", "train") == 0
    assert mirror.requests[-1] == (f"{TRAIN}.zip", 300 if honours_ranges else 0)


def test_interrupted_extraction_needs_no_second_download(run_get, mirror, output_directory, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(download.shutil, "copyfileobj", interrupt)
        assert run_get("--splits", "train") == 130
    assert not (output_directory / TRAIN).exists()
    assert run_get("--splits", "train") == 0
    assert len(mirror.requests) == 1


@pytest.mark.parametrize(
    ("create_body", "message"),
    [
        (lambda members: None, "returned HTTP 404"),
        (lambda members: b"<html>Sign in</html>", "corrupt archive"),
        (lambda members: create_zip(members).replace(b"10,10,20", b"11,10,20"), "Bad CRC"),
        (lambda members: create_zip(members | {"annotations/a.txt": ""}), "with 0 objects, not 1 with 2"),
        (lambda members: create_zip(members | {"../../../images/out.jpg": ""}), "outside the output directory"),
        (lambda members: create_zip(members | {"images\\..\\..\\out.jpg": ""}), "outside the output directory"),
    ],
)
def test_invalid_archive_is_rejected_and_can_be_downloaded_again(
    run_get, mirror, members, tmp_path, capsys, create_body, message
):
    mirror.files[f"{TRAIN}.zip"] = create_body(members)
    assert run_get("--splits", "train") == 1
    assert message in capsys.readouterr().err
    assert not [*tmp_path.rglob("out.jpg"), *tmp_path.rglob(TRAIN)]
    mirror.files[f"{TRAIN}.zip"] = create_zip(members)
    assert run_get("--splits", "train") == 0


@pytest.mark.parametrize(("limit", "message"), [("MAX_BYTES", "is larger than"), ("MAX_MEMBERS", "exceeds the limit")])
def test_archive_limits_are_enforced(run_get, monkeypatch, capsys, limit, message):
    monkeypatch.setattr(download, limit, 2)
    assert run_get() == 1
    assert message in capsys.readouterr().err


def test_user_archive_is_used_and_user_files_are_kept(run_get, mirror, members, output_directory, capsys):
    (output_directory / "VisDrone2019-DET-val").mkdir(parents=True)
    (output_directory / "VisDrone2019-DET-val" / "user_file.txt").touch()
    (output_directory / f"{TRAIN}.zip").write_bytes(create_zip(members))
    assert run_get() == 1
    assert "VisDrone2019-DET-val exists but" in capsys.readouterr().err
    assert (output_directory / TRAIN / "images" / "a.jpg").exists() and not mirror.requests
    assert (output_directory / f"{TRAIN}.zip").exists() and (
        output_directory / "VisDrone2019-DET-val" / "user_file.txt"
    ).exists()


def test_concurrent_download_is_rejected(run_get, output_directory, capsys):
    with FileLock(output_directory / ".download" / f"{TRAIN}.lock"):
        assert run_get() == 1
    assert "Another process" in capsys.readouterr().err


def test_complete_partial_file_is_not_downloaded_again(run_get, mirror, output_directory):
    mirror.truncate_at = 300
    assert run_get("--splits", "train") == 1
    body = mirror.files[f"{TRAIN}.zip"]
    next(output_directory.rglob("*.part")).write_bytes(body)
    assert run_get("--splits", "train") == 0
    assert mirror.requests[1:] == [(f"{TRAIN}.zip", len(body))]


def test_url_must_be_http(run_get, tmp_path, capsys):
    assert run_get("--url", tmp_path.as_uri()) == 1
    assert "--url must begin with https://" in capsys.readouterr().err
