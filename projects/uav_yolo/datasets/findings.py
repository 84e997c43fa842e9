"""A data set's errors and warnings, collected so that one pass reports all of them."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from uav_yolo.core.errors import UserError

# The kinds that several readers report.
CORRUPT_IMAGE = "corrupt images"
FLAT_POLYGON = "flat polygons (not trained on)"
INVALID_LABELS = "labels that cannot be used"
MISSING_IMAGE = "labels without an image (skipped)"
MISSING_LABEL = "images without a label (skipped)"


@dataclass(frozen=True)
class Finding:
    """One error or warning.

    Attributes:
        kind: The heading under which such findings are counted.
        detail: The file, and the location and cause where those are known.
        fatal: Whether it is an error, which makes the split unusable.
    """

    kind: str
    detail: str
    fatal: bool = False


class Findings(list[Finding]):
    def add_warning(self, kind: str, detail: object) -> None:
        self.append(Finding(kind, str(detail)))

    def add_error(self, kind: str, detail: object) -> None:
        self.append(Finding(kind, str(detail), fatal=True))

    @contextmanager
    def catch_error(self, kind: str) -> Iterator[None]:
        """Record a `UserError` from the block as an error, and continue after the block."""
        try:
            yield
        except UserError as error:
            self.add_error(kind, error)

    @property
    def errors(self) -> list[Finding]:
        return [finding for finding in self if finding.fatal]

    def group_by_kind(self) -> dict[str, list[Finding]]:
        """Group the findings without duplicates, errors first."""
        unique_findings = dict.fromkeys(self)
        groups: dict[str, list[Finding]] = {}
        for finding in sorted(unique_findings, key=lambda finding: not finding.fatal):
            groups.setdefault(finding.kind, []).append(finding)
        return groups
