import cv2
import numpy as np
import pytest
import yaml


@pytest.fixture(autouse=True)
def empty_working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="session")
def write_dataset():
    def write(root, classes=("car", "van"), splits=("train", "val", "test"), image_count=3):
        """A YOLO data set in which every image has one bright square of each class. File names contain markup."""
        for split in splits:
            for directory in ("images", "labels"):
                (root / directory / split).mkdir(parents=True)
            for index in range(image_count):
                pixels, rows = np.full((64, 96, 3), 40 + index, np.uint8), []
                for label in range(len(classes)):
                    x, y = 16 + 30 * label, 16 + 8 * index
                    pixels[y - 8 : y + 8, x - 8 : x + 8, label] = 255
                    rows.append(f"{label} {x / 96} {y / 64} {16 / 96} {16 / 64}\n")
                cv2.imwrite(str(root / "images" / split / f"_${split}^{index}$<i>.png"), pixels)
                (root / "labels" / split / f"_${split}^{index}$<i>.txt").write_text("".join(rows))
        description = {"names": list(classes), **{split: f"images/{split}" for split in splits}}
        (root / "data.yaml").write_text(yaml.safe_dump(description))
        return root

    return write
