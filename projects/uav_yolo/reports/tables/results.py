"""The content of a table, independent of the output format."""

from collections.abc import Sequence
from dataclasses import dataclass
from decimal import Decimal
from typing import NamedTuple

from uav_yolo.core.zoo import MEASURED_IMGSZ
from uav_yolo.reports.cost import LATENCY_METHOD
from uav_yolo.reports.tables.columns import CLASS_PREFIX, SIZE_KEYS
from uav_yolo.reports.tables.plans import COSTS, PAPERS_PROTOCOL, Column

NOT_COMPARABLE_MARKER, ZOO_MARKER = "†", "*"


class Cell(NamedTuple):
    """A `Decimal` value is quoted. `std` is the sample standard deviation over seeds, or a gain's standard error."""

    value: float | Decimal
    std: float | None = None
    is_from_zoo: bool = False
    is_best: bool = False


@dataclass(frozen=True)
class Line:
    """One model's measured or quoted values.

    Attributes:
        run_count: The number of finished runs; None for a quoted line.
        differences: How the runs' settings and data differ from the paper's.
        qualifiers: What a reader must know to compare the line with the others, as short phrases.
    """

    label: str
    cells: dict[Column, Cell]
    protocol: str
    is_oriented: bool
    run_count: int | None = None
    differences: Sequence[str] = ()
    qualifiers: Sequence[str] = ()

    @property
    def qualified_label(self) -> str:
        return f"{self.label} ({', '.join(self.qualifiers)})" if self.qualifiers else self.label

    @property
    def is_quoted(self) -> bool:
        return self.run_count is None


@dataclass(frozen=True)
class Results:
    """A filled table.

    Attributes:
        column_keys: Those of the scores, which each split has, and of the costs.
        rows: Each model's lines: the measured one, then any quoted one.
        baseline_label: The row that the gains are relative to.
        device_name: The device of every measured latency.
        data_note: The data of the measured lines; None if there are none.
        run_notes: Notes on their models and settings.
        caveats: Notes on the quoted lines.
        errors: A message for each run whose work dir is unusable.
    """

    title: str
    protocol: str
    splits: Sequence[str]
    column_keys: Sequence[str]
    seed_count: int
    has_paper: bool
    rows: list[list[Line]]
    baseline_label: str | None
    device_name: str | None
    data_note: str | None
    run_notes: Sequence[str]
    caveats: Sequence[str]
    errors: Sequence[str]

    @property
    def lines(self) -> list[Line]:
        return [line for row in self.rows for line in row]

    @property
    def score_keys(self) -> list[str]:
        return [key for key in self.column_keys if key not in COSTS]

    @property
    def cost_keys(self) -> list[str]:
        return [key for key in self.column_keys if key in COSTS]

    @property
    def notes(self) -> list[str]:
        """Everything that is printed below the table."""
        descriptions = [*self._describe_scores(), *self._describe_columns(), *self._describe_costs()]
        return [*filter(None, [self.data_note]), *self.run_notes, *descriptions, *self.caveats, *self.errors]

    @property
    def chart_notes(self) -> list[str]:
        """Those of the notes that say where the values come from."""
        scores = [note.removeprefix(NOT_COMPARABLE_MARKER).strip() for note in self._describe_scores()]
        latency_notes = [f"Latency is on {self.device_name}."] if self.device_name and "ms" in self.column_keys else []
        return [*filter(None, [self.data_note]), *scores, *self._describe_sizes(), *latency_notes, *self.caveats]

    def _describe_scores(self) -> list[str]:
        notes = [f"Scores are in percent, under the {self.protocol} protocol."]
        if self.has_paper and self.protocol == PAPERS_PROTOCOL:
            notes[0] += " The paper's lines are quoted, not measured."
        elif self.has_paper:
            notes[0] += f" The paper's are omitted, since they are under {PAPERS_PROTOCOL}."
        notes += self._describe_box_types()
        if any(cell.std is not None for line in self.lines for cell in line.cells.values()):
            notes.append("Mean ± sample standard deviation over the seeds.")
        if differences := dict.fromkeys(difference for line in self.lines for difference in line.differences):
            notes.append(f"{NOT_COMPARABLE_MARKER} Not comparable with the paper: {'; '.join(differences)}.")
        return notes

    def _describe_box_types(self) -> list[str]:
        oriented_line = next((line for line in self.lines if line.is_oriented), None)
        if oriented_line is None:
            return []
        note = f"Oriented models are matched with the oriented labels by exact IoU, under {oriented_line.protocol}."
        if not all(line.is_oriented for line in self.lines):
            note += " The others are matched with the upright boxes around those labels. Do not compare the two."
        return [note]

    def _describe_sizes(self) -> list[str]:
        if not any(key in SIZE_KEYS for key in self.column_keys):
            return []
        return [
            "AP by size is coco's mAP50-95. A size is the square root of an area, in pixels; "
            "s is up to 32, m up to 96 and l above."
        ]

    def _describe_columns(self) -> list[str]:
        notes = self._describe_sizes()
        if any(key.startswith(CLASS_PREFIX) for key in self.column_keys):
            notes.append("A class's column is its AP50.")
        if self.baseline_label:
            spread = ", ± the standard error of the difference" if self.seed_count > 1 else ""
            notes.append(f"A gain is over {self.baseline_label}, in points{spread}.")
        if any(
            cell.is_best and key in self.column_keys for line in self.lines for (_, key), cell in line.cells.items()
        ):
            is_mixed = len({line.is_oriented for line in self.lines}) > 1
            notes.append(f"The best measured value{' for each type of box' if is_mixed else ''} is bold.")
        return notes

    def _describe_costs(self) -> list[str]:
        if not self.cost_keys:
            return []
        lines = [line for line in self.lines if not line.is_quoted]
        notes = []
        if any(cell.is_from_zoo for line in lines for cell in line.cells.values()):
            notes.append(f"{ZOO_MARKER} The zoo's count, for 10 classes and {MEASURED_IMGSZ} pixels.")
        if any(not line.run_count and (None, "params_m") not in line.cells for line in lines):
            notes.append("--run measures the blank sizes: the zoo lists only its own models, with 10 classes.")
        if "gflops" in self.column_keys:
            notes.append("Our GFLOPs are twice the multiply-adds for one square image.")
        if not {"ms", "fps"}.intersection(self.column_keys):
            return notes
        if self.device_name:
            notes.append(f"Latency on {self.device_name}: {LATENCY_METHOD}. FPS is 1000 / ms.")
        if any(line.run_count and (None, "gflops") in line.cells and (None, "ms") not in line.cells for line in lines):
            notes.append("Some latencies are missing or from another device; --run measures them on an idle device.")
        return notes
