"""Faults of a split's labels as a whole, which no single row shows and which would make scores wrong."""

from uav_yolo.core.class_names import find_near_spellings
from uav_yolo.core.errors import UserError
from uav_yolo.datasets.findings import Findings
from uav_yolo.datasets.table import BoxTable

_MAX_FRACTION = 2  # Above 1, since a box may extend beyond the image.


def check_pixel_coordinates(table: BoxTable) -> None:
    """Reject fractions of the image's size in a format that expects pixels."""
    boxes = table.boxes
    if len(boxes) and abs(boxes).max() <= _MAX_FRACTION and (boxes % 1).any():
        raise UserError(
            f"Every box lies within {_MAX_FRACTION} pixels of the top left corner, as in "
            f"{table.images[table.image_indices[0]]}. The coordinates must be pixels, not fractions."
        )


def find_misspelt_classes(train_table: BoxTable, table: BoxTable, split: str) -> Findings:
    """Report the classes of `table` that `train_table` lacks, if they are near spellings of classes that it has."""
    train_classes = train_table.list_used_classes()
    unknown_classes = sorted(set(table.list_used_classes()) - set(train_classes))
    findings = Findings()
    for name, train_name in find_near_spellings(unknown_classes, train_classes).items():
        findings.add_error(
            "misspelt classes",
            f"The {split} split has the class {name!r}, as in {table.find_first_image(name)}, but the train split has "
            f"only {train_name!r}. Use one spelling; if they are two classes, add {name!r} to the train split.",
        )
    return findings
