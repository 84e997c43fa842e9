"""What `detect` prints before and after its job."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from uav_yolo.core.terminal import console, error_console
from uav_yolo.core.zoo import get_reconstruction_note
from uav_yolo.inference.detector import Detector
from uav_yolo.inference.job import Summary
from uav_yolo.inference.outputs.plan import OutputOptions, Task
from uav_yolo.inference.regions import RegionTally
from uav_yolo.inference.result import describe_scales
from uav_yolo.weights.paths import DEFAULT_WEIGHTS


def print_model_notes(detector: Detector, weights: Path) -> None:
    if weights == DEFAULT_WEIGHTS:
        console.print(f"Using the default weights, a small model trained on VisDrone: {detector.card.data['licence']}.")
    if note := get_reconstruction_note(detector.card.name):
        console.print(note)


def print_summary(summary: Summary, tasks: Sequence[Task], outputs: OutputOptions, is_tracked: bool) -> None:
    totals = summary.totals
    for line in (*describe_scales(totals.image_scales), *describe_scales(totals.video_scales, "video")):
        console.print(line)
    if totals.image_count:
        _print_counts(f"Detections in {format_count(totals.image_count, 'image')}", totals.image_detections)
    if totals.frame_count:
        heading = "Distinct objects in" if is_tracked else "Detections, summed over"
        _print_counts(f"{heading} {format_count(totals.frame_count, 'frame')}", totals.video_detections)
    for video_name, tallies in totals.region_tallies.items():
        for tally in tallies:
            _print_tally(tally, f"{video_name}, " if len(totals.region_tallies) > 1 else "")
    if (object_map := summary.saved.object_map) and (outputs.geojson or outputs.html):
        for source, reason in object_map.unlocated.items():
            error_console.print(f"warning: {source} is not on the map, since {reason}.")
        for note in object_map.survey.notes:
            console.print(note)
        _print_counts("Distinct objects on the map", object_map.count_objects())
    task_outputs = [task.output_path for task in tasks if task.output_path and task.output_path.exists()]
    if written_paths := ([outputs.directory] if len(task_outputs) > 1 else task_outputs) + summary.saved.paths:
        console.print(f"Wrote {', '.join(map(str, written_paths))}")


def format_count(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def _print_counts(heading: str, counts: Counter[str]) -> None:
    console.print(f"{heading}: {counts.total():,}")
    for name, count in counts.most_common():
        console.print(f"{count:>9,}  {name}")


def _print_tally(tally: RegionTally, prefix: str) -> None:
    peak = "" if tally.region.is_line else f" at the end, at most {tally.peak_occupancy:,} at once"
    console.print(f"{prefix}{tally.format_totals()}{peak}")
    for name, _ in sum(tally.counts.values(), Counter[str]()).most_common():
        cells = "".join(f"{counts[name]:>9,} {event}" for event, counts in tally.counts.items())
        console.print(f"{cells}  {name}")
