"""Measure tracking beside `yolo track`, with one network and input size, and the delay of a live stream.

    pip install ultralytics lap
    python benchmarks/video.py STATE_DICT DATA [--rows speed identity live] [--clip DIR LABELS FIRST_FRAME]...

STATE_DICT and DATA are those of inference.py.

Rows:
    speed     whole commands on a 1080p video, annotated video saved; frames a second include the start-up time
    identity  for each --clip, a directory of frames whose one target has an `x,y,w,h` row for each frame from
              FIRST_FRAME (counted from 1): the frames in which a track overlaps it, and the number of such tracks
    live      `detect --track` on a 1080p RTSP stream from MediaMTX, which must be on PATH. Each frame shows its number,
              so the delay is measured from its sending to its arrival at the annotated video's encoder
"""

import argparse
import itertools
import json
import os
import socket
import subprocess
import sys
import tempfile
import threading
import time
from collections import Counter
from contextlib import contextmanager
from pathlib import Path
from unittest import mock

import av
import numpy as np
import psutil
from inference import FRAME_RATE, SMALL_SIZE, YOLO_COMMAND, Benchmark

from uav_yolo import Detector
from uav_yolo.cli import main as run_cli
from uav_yolo.core.geometry import compute_iou, convert_xywh_to_xyxy
from uav_yolo.core.images import list_images
from uav_yolo.inference import video_job
from uav_yolo.inference.sources.video import Video

ROWS = ("speed", "identity", "live")
# The targets are as small as 10 x 7 pixels, where one pixel changes the IoU by 0.2.
MIN_IOU = 0.3
STAMP_BITS, STAMP_CELL = 10, 32
WARM_UP_SECONDS = 20


class VideoBenchmark(Benchmark):
    def measure_speed(self):
        video = self.create_video()
        options = dict(model=self.peer_weights, source=video, imgsz=self.args.imgsz, device=self.device, save=True)
        peer_command = [*YOLO_COMMAND[:-1], "track", *(f"{name}={value}" for name, value in options.items())]
        row = self.compare_commands("yolo track", peer_command, video, "--track")
        return row | {
            f"{name}_fps": self.get_input_count("video") / row[f"{name}_seconds"] for name in ("peer", "later")
        }

    def measure_identity(self):
        rows = {}
        for directory, labels, first_frame in self.args.clip:
            targets = convert_xywh_to_xyxy(np.loadtxt(labels, delimiter=","))
            paths = list_images(Path(directory))[int(first_frame) - 1 :][: len(targets)]
            (clip := self.directory / Path(labels).stem).mkdir()
            for path in paths:
                (clip / path.name).symlink_to(path.resolve())
            results = Detector(self.weights, imgsz=self.args.imgsz).video(clip, track=True)
            rows[clip.name] = {
                "detect": score_identity(((result.boxes, result.tracks) for result in results), targets),
                "yolo track": score_identity(self.track_with_peer(paths), targets),
            }
            print(clip.name, rows[clip.name], file=sys.stderr, flush=True)
        return rows

    def track_with_peer(self, paths):
        from ultralytics import YOLO

        model = YOLO(self.peer_weights)
        for path in paths:
            boxes = model.track(path, persist=True, imgsz=self.args.imgsz, verbose=False)[0].boxes.cpu().numpy()
            yield boxes.xyxy, np.full(len(boxes), -1) if boxes.id is None else boxes.id

    def measure_live(self):
        clip, send_times, samples = self.create_stamped_video(), {}, []
        annotate_frame, process = video_job.annotate_frame, psutil.Process()

        def annotate_and_measure(frame, *arguments):
            annotated = annotate_frame(frame, *arguments)
            if frame.time > WARM_UP_SECONDS:
                samples.append((time.monotonic() - send_times[read_stamp(frame.pixels)], process.memory_info().rss))
            return annotated

        options = ["--weights", self.weights, "--duration", self.args.seconds, "--line", "0,540,1920,540"]
        options += ["--out", self.directory / "outputs", "--json", self.directory / "live.json"]
        with (
            run_server(self.directory) as url,
            publish_in_loop(clip, url, send_times),
            mock.patch.object(video_job, "annotate_frame", annotate_and_measure),
        ):
            run_cli(["detect", url, *map(str, options)])
        delays, memory = np.transpose(samples)
        return {
            "fps": len(samples) / (self.args.seconds - WARM_UP_SECONDS),
            "median_p99_max_delay": np.percentile(delays, [50, 99, 100]).round(2).tolist(),
            "peak_mb_by_fifth": [round(part.max() / 1e6) for part in np.array_split(memory, 5)],
        }

    def create_stamped_video(self):
        """The pan, forwards and backwards so that it loops without a cut, encoded as a camera would."""
        images, path = [frame.pixels for frame in Video(self.create_video())], self.directory / "stamped.mp4"
        with av.open(str(path), "w") as container:
            options = {"preset": "ultrafast", "tune": "zerolatency", "g": str(FRAME_RATE), "b": "6M"}
            stream = container.add_stream("libx264", FRAME_RATE, options, width=SMALL_SIZE[0], height=SMALL_SIZE[1])
            for index, pixels in enumerate(images + images[::-1]):
                bits = index >> np.arange(STAMP_BITS) & 1
                pixels[:STAMP_CELL, : STAMP_BITS * STAMP_CELL] = 255 * bits.repeat(STAMP_CELL)[:, None]
                frame = av.VideoFrame.from_ndarray(pixels, format="bgr24")
                frame.pts = index
                container.mux(stream.encode(frame))
            container.mux(stream.encode())
        return path


def score_identity(frames, targets):
    """`main_track_frames` are those of the one track that overlaps the target most often."""
    frames_by_track = Counter()
    for (boxes, tracks), target in zip(frames, targets, strict=True):
        ious = np.where(tracks >= 0, compute_iou(boxes, target), 0)
        if len(ious) and ious.max() >= MIN_IOU:
            frames_by_track[int(tracks[ious.argmax()])] += 1
    row = {"frames": len(targets), "tracked_frames": frames_by_track.total(), "tracks": len(frames_by_track)}
    return row | {"main_track_frames": max(frames_by_track.values(), default=0)}


def read_stamp(pixels):
    bits = pixels[STAMP_CELL // 2, STAMP_CELL // 2 : STAMP_BITS * STAMP_CELL : STAMP_CELL, 0] > 127
    return int(bits @ 2 ** np.arange(STAMP_BITS))


@contextmanager
def run_server(directory):
    with socket.socket() as listener:
        listener.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{listener.getsockname()[1]}"
    config = dict.fromkeys(("rtmp", "hls", "webrtc", "srt"), False) | {"logLevel": "warn"}
    config |= {"rtspAddress": address, "rtspTransports": ["tcp"], "paths": {"all_others": {}}}
    (directory / "mediamtx.yml").write_text(json.dumps(config))
    with subprocess.Popen(["mediamtx", "mediamtx.yml"], cwd=directory) as process:
        try:
            time.sleep(2)
            yield f"rtsp://{address}/drone"
        finally:
            process.terminate()


@contextmanager
def publish_in_loop(path, url, send_times):
    """Send the file's packets in real time. `send_times` gets the time at which each frame was last due."""
    is_stopped = threading.Event()

    def send_packets():
        with av.open(str(path)) as source, av.open(url, "w", "rtsp", {"rtsp_transport": "tcp"}) as output:
            stream = output.add_stream_from_template(source.streams.video[0])
            payloads = [(bytes(packet), packet.is_keyframe) for packet in source.demux() if packet.size]
            start = time.monotonic()
            for count, (index, (payload, is_keyframe)) in enumerate(itertools.cycle(enumerate(payloads))):
                send_times[index] = start + count / FRAME_RATE
                if is_stopped.wait(max(send_times[index] - time.monotonic(), 0)):
                    return
                packet = av.Packet(payload)
                packet.stream, packet.is_keyframe = stream, is_keyframe
                packet.pts = packet.dts = count
                packet.time_base = 1 / source.streams.video[0].average_rate
                output.mux(packet)

    thread = threading.Thread(target=send_packets)
    thread.start()
    try:
        time.sleep(1)
        yield
    finally:
        is_stopped.set()
        thread.join()


def parse_arguments():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("state_dict", type=Path)
    parser.add_argument("data", type=Path)
    parser.add_argument("--rows", nargs="+", choices=ROWS, default=ROWS)
    parser.add_argument("--clip", nargs=3, action="append", default=[], metavar=("DIR", "LABELS", "FIRST_FRAME"))
    parser.add_argument("--seconds", type=float, default=600, help="the length of the live stream")
    parser.add_argument("--device", help="default: a GPU if there is one")
    parser.add_argument("--imgsz", type=int, default=1024)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--images", type=int, help="the frames of the video (default: 150)")
    parser.add_argument("--photos", type=Path, metavar="DIR", help="9-megapixel photos; the video pans over the first")
    return parser.parse_args()


def main():
    args = parse_arguments()
    with tempfile.TemporaryDirectory() as directory:
        os.environ.update(YOLO_OFFLINE="1", YOLO_AUTOINSTALL="false", YOLO_CONFIG_DIR=directory)
        # Otherwise importing Ultralytics sets this to 1, for every command that this process starts.
        os.environ.setdefault("OMP_NUM_THREADS", str(os.process_cpu_count()))
        os.environ["UAV_YOLO_CACHE"] = str(Path(directory, "cache"))
        benchmark = VideoBenchmark(args, Path(directory))
        for name in args.rows:
            print(name, json.dumps(getattr(benchmark, f"measure_{name}")()), flush=True)


if __name__ == "__main__":
    main()
