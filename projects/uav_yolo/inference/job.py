"""Running a detector over the planned tasks, with decoding, the network and encoding overlapped.

Results go to a journal, from which the result files are written when the job ends, completely or not.
"""

import itertools
import signal
from collections import deque
from collections.abc import Collection, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from rich.progress import Progress, TaskID

from uav_yolo.core.detections import Detections
from uav_yolo.core.errors import UserError
from uav_yolo.core.extras import import_optional
from uav_yolo.core.files import remove_temporary_files_of
from uav_yolo.core.interruption import Interrupted, StopRequest, defer_signals
from uav_yolo.core.prefetch import prefetch
from uav_yolo.core.terminal import create_progress_bar, error_console
from uav_yolo.inference.detector import Detector
from uav_yolo.inference.journal import Journal, Record, compute_fingerprint
from uav_yolo.inference.outputs.annotated import save_annotated_image
from uav_yolo.inference.outputs.plan import OutputOptions, SourceType, Task
from uav_yolo.inference.outputs.records import write_geojson
from uav_yolo.inference.outputs.saving import SavedResults, save_results
from uav_yolo.inference.outputs.totals import FinalResults, Totals, select_classes
from uav_yolo.inference.result import Result
from uav_yolo.inference.sources.geotiff import GeoTIFF, find_world_file
from uav_yolo.inference.sources.images import DecodedImage
from uav_yolo.inference.tiling import ViewDetections
from uav_yolo.inference.video_job import VideoJob, VideoOptions

if TYPE_CHECKING:
    from uav_yolo.inference.outputs.maps import MapBuilder

type JobError = Interrupted | OSError | UserError


@dataclass(frozen=True)
class JobOptions:
    """What a job does besides detecting.

    Attributes:
        classes: The names of the classes that are output.
        sources: The source arguments, which identify the job.
        settings: The value of each option that results depend on, to be compared before resuming.
        resume: Keep the results in the existing journal.
    """

    outputs: OutputOptions
    video: VideoOptions
    classes: Collection[str]
    sources: list[str]
    settings: dict[str, str]
    resume: bool = False


@dataclass
class Summary:
    """The outcome of a job.

    Attributes:
        failed_sources: The sources that could not be read completely.
        error: What stopped the job, or prevented a result file. The journal is then kept.
    """

    totals: Totals
    failed_sources: list[str]
    saved: SavedResults
    error: JobError | None


def run_job(detector: Detector, tasks: Sequence[Task], options: JobOptions) -> Summary:
    """A source that cannot be read is reported on standard error immediately, and the job continues.

    Raises:
        UserError: No source could be read. Existing result files are then unchanged.
    """
    outputs = options.outputs
    if options.video.track:
        import_optional("trackers")
    if all(task.source_type is SourceType.GEOTIFF for task in tasks):
        import_optional("rasterio")  # If it is missing, this gives one error instead of one for each file.
    output_paths = [*outputs.result_files, *(path for task in tasks for path in (task.output_path, task.label_path))]
    journal_path = outputs.journal_path if any(output_paths) else None
    with defer_signals() as stop, closing(Journal(journal_path, detector.classes)) as journal:
        journal.start_job(options.sources, options.settings, outputs.directory, options.resume)
        remove_temporary_files_of(filter(None, output_paths))
        with create_progress_bar() as progress:
            job = _Job(detector, tasks, options, journal, stop, progress)
            error = job.run()
        if not journal.has_rows("records"):
            if not (error and journal.has_rows("checkpoints")):
                journal.delete()
            raise error or UserError("No source could be read, so nothing was written; see above.")
        results = FinalResults(journal, tasks, options.classes, options.video.regions)
        saved = save_results(results, outputs, job.map_builder, detector.card.oriented)
        summary = Summary(results.compute_totals(), job.failed_sources, saved, saved.error or error)
        # A live job has nothing to resume once its result files are written.
        if not summary.error or (tasks[0].source_type is SourceType.LIVE and not saved.error):
            journal.delete()
    return summary


class _Job:
    def __init__(
        self,
        detector: Detector,
        tasks: Sequence[Task],
        options: JobOptions,
        journal: Journal,
        stop: StopRequest,
        progress: Progress,
    ) -> None:
        self.detector, self.options, self.journal, self.stop, self.progress = detector, options, journal, stop, progress
        self.failed_sources: list[str] = []
        self.map_builder: MapBuilder | None = None
        if options.outputs.csv or options.outputs.geojson or options.outputs.html:
            from uav_yolo.inference.outputs import maps  # It imports SciPy and pyproj, which is slow.

            self.map_builder = maps.MapBuilder(detector.classes)
        self.tasks = [task for task in tasks if not self._is_complete(task)]
        if options.resume:
            error_console.print(f"Resuming: {len(tasks) - len(self.tasks):,} of {len(tasks):,} sources are complete.")
        self.file_bar = progress.add_task("Files", total=len(tasks), completed=len(tasks) - len(self.tasks))

    def run(self) -> JobError | None:
        """Process the incomplete tasks, and return the interruption or error that stopped that, if any."""
        try:
            try:
                self._process_tasks()
            finally:
                self.journal.commit()
        except (Interrupted, OSError, UserError) as error:
            return error
        except KeyboardInterrupt:
            return Interrupted(signal.SIGINT)
        return None

    def _is_complete(self, task: Task) -> bool:
        if task.source_type is SourceType.LIVE and self.options.resume:
            return True  # Its stored results are written, and it is not opened.
        has_output = task.output_path is None or task.output_path.exists()
        return self.journal.start_source(task.name, compute_fingerprint(task.input_paths), has_output)

    def _process_tasks(self) -> None:
        for source_type, group in itertools.groupby(self.tasks, lambda task: task.source_type):
            if source_type is SourceType.IMAGE:
                self._process_images(list(group))
                continue
            for task in group:
                self.stop.raise_if_set()
                with self._report_errors(task):
                    if task.error:
                        raise UserError(task.error)
                    (self._process_video if task.is_video else self._process_geotiff)(task)
                    self.journal.complete_source(task.name)

    def _process_images(self, tasks: Sequence[Task]) -> None:
        pending: deque[tuple[Task, DecodedImage]] = deque()

        def read_images() -> Iterator[DecodedImage]:
            sources = [task.input_paths[0] for task in tasks]
            for task, future in zip(tasks, prefetch(DecodedImage.from_file, sources), strict=True):
                with self._report_errors(task):
                    image = future.result()
                    _print_world_file_note(task.input_paths[0])
                    pending.append((task, image))
                    yield image

        def detect_and_record() -> Iterator[tuple[Task, np.ndarray, Result]]:
            detector, images = self.detector, read_images()
            for result in detector.detect_images(images) if len(tasks) > 1 else map(detector.detect_image, images):
                task, image = pending.popleft()
                self.journal.add_record(task.name, 0, Record(result))
                yield task, image.pixels, select_classes(result, self.options.classes)
                if self.stop.is_set():
                    return  # The images that are being saved still count as complete.

        for future in prefetch(lambda arguments: self._finish_image(*arguments), detect_and_record()):
            self.journal.complete_source(future.result().name)
        self.stop.raise_if_set()

    def _finish_image(self, task: Task, pixels: np.ndarray, result: Result) -> Task:
        if self.map_builder:
            self.map_builder.add_photo(result, pixels)
        if task.output_path:
            save_annotated_image(task.output_path, pixels, result, task.input_paths[0])
        return task

    def _process_geotiff(self, task: Task) -> None:
        assert task.output_path
        mosaic, detector = GeoTIFF(task.input_paths[0]), self.detector
        plan = detector.policy.plan_image(mosaic, detector.conf, concurrent=False)
        tiles = [checkpoint.detections for checkpoint in self.journal.iter_checkpoints(task.name)]
        with self._add_bar("Tiles", len(plan.views)) as bar:
            for detections in detector.detect_views(mosaic, plan, len(tiles)):
                self.journal.add_checkpoint(task.name, len(tiles), Result(detections, (), mosaic.width, mosaic.height))
                tiles.append(detections)
                self.progress.update(bar, completed=len(tiles))
                if self.stop.is_set():
                    break
        views = itertools.zip_longest(plan.views, tiles, fillvalue=Detections.empty())
        result = detector.create_result(
            mosaic, plan.scale, list(itertools.starmap(ViewDetections, views)), detector.conf
        )
        features = list(mosaic.iter_features(select_classes(result, self.options.classes)))
        self.journal.add_record(task.name, 0, Record(result))
        write_geojson(task.output_path, features)
        if len(tiles) < len(plan.views):
            self.stop.raise_if_set()

    def _process_video(self, task: Task) -> None:
        job = VideoJob(self.detector, task, self.options.video, self.options.classes, self.journal, self.stop)
        with self._add_bar("Frames", job.source.frame_count) as bar:
            job.run(lambda: self.progress.advance(bar))

    @contextmanager
    def _report_errors(self, task: Task) -> Iterator[None]:
        try:
            yield
        except UserError as error:
            error_console.print(f"error: {error}")
            self.failed_sources.append(task.name)
        self.progress.advance(self.file_bar)

    @contextmanager
    def _add_bar(self, description: str, total: int | None) -> Iterator[TaskID]:
        bar = self.progress.add_task(description, total=total)
        try:
            yield bar
        finally:
            self.progress.remove_task(bar)


def _print_world_file_note(path: Path) -> None:
    if world_file := find_world_file(path):
        error_console.print(
            f"note: {path} gets no GeoJSON, since {world_file.name} is not read. To convert it to a "
            "GeoTIFF, run: gdal_translate -a_srs EPSG:CODE IMAGE georeferenced.tif"
        )
