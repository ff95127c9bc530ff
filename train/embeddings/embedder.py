"""Turning crops into unit vectors, in ONNX Runtime."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np

from datatools import geometry
from datatools.boxes import Array
from datatools.executor import batches
from datatools.files import cache_folder, safe_name, write_atomically
from train.predictor import open_session

DEFAULT_BACKBONE = "vit_small_patch14_dinov2.lvd142m"
SIDE = 112
_CROPS_PER_CALL = 16


def unit(vectors: Array) -> Array:
    vectors = vectors.astype(np.float32)
    return vectors / np.maximum(np.linalg.norm(vectors, axis=-1, keepdims=True), 1e-12)


def square(bgr: Array) -> Array:
    """A whole image at the embedding's size, with its shape kept and its border's colour around it."""
    scale = SIDE / max(bgr.shape[:2])
    width, height = (max(round(extent * scale), 1) for extent in bgr.shape[1::-1])
    small = geometry.resize(bgr, (width, height))
    border = np.median(np.concatenate([small[0], small[-1], small[:, 0], small[:, -1]]), axis=0)
    left, top = (SIDE - width) // 2, (SIDE - height) // 2
    return cv2.copyMakeBorder(
        small, top, SIDE - height - top, left, SIDE - width - left, cv2.BORDER_CONSTANT, value=border.tolist()
    )


def cut_out(bgr: Array, xyxy: Array) -> Array:
    """The pixels of a box, which are at least one."""
    x0, y0 = xyxy[:2].round().clip(0, np.subtract(bgr.shape[1::-1], 1)).astype(int)
    return bgr[y0 : max(round(xyxy[3]), y0 + 1), x0 : max(round(xyxy[2]), x0 + 1)]


def to_batch(squares: Iterable[Array]) -> Array:
    """Float32 NCHW, RGB from 0 to 1."""
    return np.ascontiguousarray(np.stack(list(squares))[..., ::-1].transpose(0, 3, 1, 2), np.float32) / np.float32(255)


def backbone_file(name: str) -> Path:
    """A pretrained backbone as ONNX. It is converted once, so that later commands need no PyTorch."""
    path = cache_folder("embeddings") / f"{safe_name(name)}-{SIDE}.onnx"
    if not path.exists():
        from train.embeddings.network import EmbeddingNet

        write_atomically(path, EmbeddingNet(name).to_onnx())
    return path


@dataclass(frozen=True)
class Head:
    """A tuned linear layer on top of a backbone's vectors."""

    weight: Array
    bias: Array

    def __call__(self, features: Array) -> Array:
        return unit(features @ self.weight.T + self.bias)


class Embedder:
    """Call it with BGR crops of any size. It returns (N, `size`) unit vectors."""

    def __init__(self, onnx_file: Path) -> None:
        self._session = open_session(onnx_file, threads=0)
        self.size: int = self._run([np.zeros((1, 1, 3), np.uint8)]).shape[1]

    def _run(self, crops: list[Array]) -> Array:
        return unit(self._session.run(None, {"image": to_batch(map(square, crops))})[0])

    def __call__(self, crops: Iterable[Array]) -> Array:
        return np.concatenate([np.empty((0, self.size), np.float32), *map(self._run, batches(crops, _CROPS_PER_CALL))])
