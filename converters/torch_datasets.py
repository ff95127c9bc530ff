"""A PyTorch dataset over our LMDB, HDF5 and grid exports, for users' own trainers."""

from pathlib import Path
from typing import Any

import cv2
import numpy as np
import torch
from torch.utils.data import Dataset

from converters.targets.reader import ExportReader
from datatools.boxes import Boxes

_PER_BOX = ("boxes", "classes", "ignore")


class ExportDataset(Dataset[dict[str, Any]]):
    """One split of an export, safe with DataLoader workers under `fork` and `spawn`.

    An item holds `image` (uint8 CHW, RGB or grey), `label`, `box` (4), `corners` (2, or -1s without a box),
    `boxes` (N x 4 `xyxy` in pixels), `classes` (N), `ignore` (N), `name`, and for a grid export `anchor_grid`.
    """

    def __init__(self, folder: Path | str, split: str = "train") -> None:
        self.reader = ExportReader(folder, split)
        self.classes = self.reader.classes

    def __len__(self) -> int:
        return len(self.reader)

    def __getitem__(self, index: int) -> dict[str, Any]:
        record = self.reader[index]
        boxes = record.boxes or Boxes()
        planes = [record.image] if record.image.ndim == 2 else cv2.split(record.image)[::-1]
        arrays = {
            "image": np.stack(planes),
            "label": np.array(record.label, np.int64),
            "box": record.box.copy(),
            "corners": record.corners.astype(np.int64),
            "boxes": boxes.xyxy.astype(np.float32),
            "classes": boxes.class_id.copy(),
            "ignore": boxes.ignored.copy(),
        }
        if record.anchor_grid is not None:
            arrays["anchor_grid"] = record.anchor_grid
        return {"name": record.name} | {key: torch.from_numpy(array) for key, array in arrays.items()}


def collate(items: list[dict[str, Any]]) -> dict[str, Any]:
    """A DataLoader's `collate_fn`: tensors are stacked, but per-box ones and names stay lists."""
    return {
        key: [item[key] for item in items] if key in (*_PER_BOX, "name") else torch.stack([item[key] for item in items])
        for key in items[0]
    }
