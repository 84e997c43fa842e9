"""Find objects in photos, directories, videos, live streams and GeoTIFF orthomosaics.

Photos and videos are saved with their boxes drawn, and a GeoTIFF gives GeoJSON in WGS 84. A file that cannot be
read is reported and the others are processed; the exit status is then 1. Ctrl-C keeps the results so far.
"""

import argparse
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from uav_yolo.cli.arguments import (
    add_device_option,
    add_import_option,
    add_json_option,
    import_modules,
    parse_image_size,
    parse_output_file,
    parse_positive_int,
    parse_result_file,
)
from uav_yolo.cli.detection_arguments import parse_fraction, parse_frame_rate, parse_line, parse_seconds, parse_zone
from uav_yolo.core.errors import UserError
from uav_yolo.core.interruption import Interrupted
from uav_yolo.core.terminal import console, error_console
from uav_yolo.core.work_dir import find_unused_directory

if TYPE_CHECKING:
    from uav_yolo.inference.outputs.plan import Task
    from uav_yolo.inference.video_job import VideoOptions

DETECTOR_OPTIONS = ("config", "imgsz", "conf", "iou", "tile", "device", "runtime", "threads", "fast")
OUTPUT_OPTIONS = ("json", "csv", "geojson", "html", "mot", "coco", "yolo")
VIDEO_OPTIONS = ("track", "every", "mot", "line", "zone", "fps")
LIVE_OPTIONS = ("duration", "reconnect")
# A job resumes only if these are unchanged.
RESULT_OPTIONS = ("config", "imgsz", "conf", "iou", "tile", "classes", "every", "line", "zone", "fps")


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "sources",
        nargs="+",
        metavar="SOURCE",
        help="files, directories at any depth, or one live source: an rtsp, rtmp or udp address, or a camera's number",
    )
    parser.add_argument(
        "--weights", type=Path, metavar="W", help=".safetensors, .pth, .onnx or `default`, a small VisDrone model"
    )
    parser.add_argument("--config", help="the config of an OpenMMLab .pth file that does not store one")
    parser.add_argument(
        "--imgsz",
        type=parse_image_size,
        metavar="N",
        help="resize photos to this long side (default: the scale of the weights)",
    )
    parser.add_argument(
        "--conf", type=parse_fraction, metavar="X", help="the score to exceed (default: that of the weights, or 0.25)"
    )
    parser.add_argument(
        "--iou",
        type=parse_fraction,
        metavar="X",
        help="drop boxes that overlap a better one by more (default: that of the weights)",
    )
    parser.add_argument(
        "--tile",
        action=argparse.BooleanOptionalAction,
        help="add overlapping tiles at full resolution (default: tile only what is too large at its scale)",
    )
    parser.add_argument("--classes", nargs="+", action="extend", metavar="NAME", help="output only these classes")
    parser.add_argument("--resume", action="store_true", help="finish the interrupted job of the same command")
    add_import_option(parser)

    video = parser.add_argument_group("video", "With any of the first six, a directory of images counts as a video.")
    video.add_argument("--track", action="store_true", help="track objects, and count each once")
    video.add_argument("--every", type=parse_positive_int, metavar="N", help="process only every Nth frame")
    video.add_argument("--mot", type=parse_output_file, metavar="FILE", help="write the tracks in MOTChallenge format")
    video.add_argument(
        "--line",
        type=parse_line,
        action="append",
        metavar="[NAME=]X1,Y1,X2,Y2",
        help="count crossings of a line on the ground, given in the pixels of the first frame; may be repeated",
    )
    video.add_argument(
        "--zone",
        type=parse_zone,
        action="append",
        metavar="[NAME=]X1,Y1,X2,Y2,X3,Y3...",
        help="count the entries, exits and occupancy of a polygon, likewise",
    )
    video.add_argument("--fps", type=parse_frame_rate, metavar="X", help="the frame rate of images (default: 30)")
    video.add_argument("--duration", type=parse_seconds, metavar="SECONDS", help="stop a live source after this time")
    video.add_argument(
        "--reconnect",
        type=parse_seconds,
        metavar="SECONDS",
        help="how long to try to reconnect to a live source (default: 60; `inf` for ever)",
    )

    results = parser.add_argument_group("results")
    results.add_argument(
        "--out", type=Path, metavar="D", help="for images, videos and GeoJSON (default: a new work_dirs/detect)"
    )
    results.add_argument("--no-pictures", action="store_true", help="write no annotated images or videos")
    add_json_option(results, "the detections")  # type: ignore[arg-type]
    results.add_argument(
        "--csv", type=parse_result_file, metavar="FILE", help="also write one row for each detection to FILE"
    )
    results.add_argument(
        "--geojson",
        type=parse_result_file,
        metavar="FILE",
        help="also write a map with each distinct object of all photos, mosaics and videos with .SRT files once",
    )
    results.add_argument(
        "--html", type=parse_result_file, metavar="FILE", help="also write a page with the flight and its objects"
    )
    results.add_argument(
        "--coco", type=parse_output_file, metavar="FILE", help="also write COCO labels for the still images"
    )
    results.add_argument("--yolo", type=Path, metavar="DIR", help="also write YOLO labels for the still images")

    speed = parser.add_argument_group("speed")
    add_device_option(speed)  # type: ignore[arg-type]
    speed.add_argument("--runtime", choices=["onnxruntime", "openvino"], help="the library that runs an ONNX file")
    speed.add_argument("--threads", type=parse_positive_int, metavar="N", help="CPU threads for the network")
    speed.add_argument(
        "--fast",
        action=argparse.BooleanOptionalAction,
        help="use OpenVINO on a CPU, or half precision and graphs on CUDA (the default); --no-fast runs eager float32",
    )


def run(args: argparse.Namespace) -> None:
    from uav_yolo.cli.detection_summary import format_count, print_model_notes, print_summary
    from uav_yolo.inference.detector import Detector
    from uav_yolo.inference.job import JobOptions, run_job
    from uav_yolo.inference.outputs.plan import OutputOptions, check_overwrites, plan_tasks
    from uav_yolo.inference.resuming import (
        LIVE_SETTING,
        check_restart,
        check_resume,
        compute_weights_digest,
        find_interrupted_job,
    )
    from uav_yolo.inference.sources.address import LiveAddress, parse_source
    from uav_yolo.weights.paths import resolve_weights_path

    weights = resolve_weights_path(args.weights)
    sources = [parse_source(text) for text in args.sources]
    is_live = isinstance(sources[0], LiveAddress)
    source_names = list(map(str, sources))
    output_paths = {name: getattr(args, name) for name in OUTPUT_OPTIONS}
    outputs = OutputOptions(args.out or find_unused_directory("detect"), not args.no_pictures, **output_paths)
    interrupted_job = find_interrupted_job(outputs, source_names, search_defaults=args.resume and not args.out)
    resume = bool(args.resume and interrupted_job)
    if interrupted_job and resume and not args.out:
        outputs = replace(outputs, directory=interrupted_job.output_directory)

    tasks = plan_tasks(sources, outputs, find_sequences=any(getattr(args, name) for name in VIDEO_OPTIONS))
    _check_options(args, tasks, is_live)
    if args.resume and is_live and not (interrupted_job and interrupted_job.has_records):
        raise UserError(f"There are no unwritten results of {source_names[0]}. Omit --resume.")
    if interrupted_job and not resume:
        check_restart(interrupted_job)
    # Only the same job may replace the label files that it wrote.
    own_job = interrupted_job if interrupted_job and (resume or interrupted_job.sources == source_names) else None
    check_overwrites(tasks, outputs, weights, own_job.owns_file if own_job else lambda _: False, resume)
    video_options = _create_video_options(args, tasks)
    import_modules(args.modules)
    detector = Detector(weights, **{name: getattr(args, name) for name in DETECTOR_OPTIONS})
    classes = _resolve_classes(args.classes, detector.classes)
    settings = {f"--{name}": repr(getattr(args, name)) for name in RESULT_OPTIONS}
    settings |= {"--track": repr(video_options.track), "--weights": compute_weights_digest(weights)}
    settings[LIVE_SETTING] = source_names[0] if is_live else ""
    if interrupted_job and resume:
        check_resume(interrupted_job, source_names, settings)
    elif interrupted_job:
        error_console.print("note: an interrupted job is started again, since --resume is not given.")
    elif args.resume:
        error_console.print("note: there is no interrupted job to resume, so this one starts at the beginning.")
    print_model_notes(detector, weights)

    summary = run_job(detector, tasks, JobOptions(outputs, video_options, classes, source_names, settings, resume))
    if args.conf is None and detector.card.score_threshold is not None:
        console.print(f"Score threshold {detector.conf:.3g}, as the weights record")
    print_summary(summary, tasks, outputs, video_options.track)
    advice = "" if is_live and not summary.saved.error else " To finish the job, repeat the command with --resume."
    if isinstance(summary.error, Interrupted):
        raise Interrupted(summary.error.signal_number, f"The results so far are kept.{advice}")
    if summary.error:
        raise UserError(f"{str(summary.error).rstrip('.')}.{advice}")
    if failure_count := len(summary.failed_sources):
        raise UserError(f"{failure_count:,} of {format_count(len(tasks), 'file')} could not be read; see above.")


def _check_options(args: argparse.Namespace, tasks: Sequence[Task], is_live: bool) -> None:
    from uav_yolo.inference.outputs.plan import SourceType

    video_count = sum(task.is_video for task in tasks)
    if args.fps and not any(task.source_type is SourceType.IMAGE_SEQUENCE for task in tasks):
        raise UserError("--fps needs a directory of frames, and no source is one. Omit it.")
    for name in VIDEO_OPTIONS:
        if getattr(args, name) and not video_count:
            raise UserError(f"--{name} needs a video or a directory of frames, and no source is one. Omit it.")
    for name in LIVE_OPTIONS:
        if getattr(args, name) is not None and not is_live:
            raise UserError(f"--{name} needs a live source, and no source is one. Omit it.")
    if args.mot and video_count > 1:
        raise UserError(f"--mot holds one video, but the sources have {video_count}. Run one command for each.")
    if args.html and video_count == len(tasks):
        raise UserError("--html shows photos and mosaics. For a video with an .SRT file, use --geojson or --csv.")
    if (args.coco or args.yolo) and video_count == len(tasks):
        raise UserError("--coco and --yolo label still images. For a video, use --json or --csv.")


def _create_video_options(args: argparse.Namespace, tasks: Sequence[Task]) -> VideoOptions:
    from uav_yolo.inference.regions import Region
    from uav_yolo.inference.video_job import VideoOptions

    regions = [
        Region(shape.name or f"{option} {number}", shape.vertices)
        for option in ("line", "zone")
        for number, shape in enumerate(getattr(args, option) or (), start=1)
    ]
    values = {
        "every": args.every,
        "frame_rate": args.fps,
        "duration": args.duration,
        "reconnect_timeout": args.reconnect,
    }
    given_values = {name: value for name, value in values.items() if value is not None}
    maps_video = args.geojson and any(task.is_video for task in tasks)
    return VideoOptions(track=bool(args.track or args.mot or regions or maps_video), regions=regions, **given_values)


def _resolve_classes(requested_names: Sequence[str] | None, classes: Sequence[str]) -> set[str]:
    """Names may differ in case, and one argument may list several with commas."""
    selected = set()
    for argument in requested_names or classes:
        for name in [argument] if argument in classes else filter(None, map(str.strip, argument.split(","))):
            matches = {name} & set(classes) or {known for known in classes if known.casefold() == name.casefold()}
            if not matches:
                raise UserError(f"--classes: the weights have no class {name!r}. Choose from: {', '.join(classes)}.")
            selected |= matches
    return selected
