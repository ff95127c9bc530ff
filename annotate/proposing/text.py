"""Boxes for a phrase, from OWL-ViT."""

import os
from collections.abc import Sequence

import cv2
import numpy as np
import torch

from datatools.boxes import Array, Boxes, cxcywh_to_xyxy, suppress_overlaps
from datatools.errors import InputError, ServiceError
from datatools.geometry import resize
from train.hardware import choose_device

DEFAULT_MODEL = "google/owlvit-base-patch32"
THRESHOLD = 0.1
_MEAN, _DEVIATION = np.array([[0.481, 0.458, 0.408], [0.269, 0.261, 0.276]], np.float32)


class TextDetector:
    """Call it with a BGR image. Class ids index `phrases`."""

    def __init__(self, phrases: Sequence[str], model: str = DEFAULT_MODEL) -> None:
        os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
        try:
            import transformers
        except ImportError:
            raise InputError(
                "--with text",
                "it needs the transformers package",
                "Install Skyloop with the extra: pip install '.[transformers]'.",
            ) from None
        transformers.logging.set_verbosity_error()
        transformers.logging.disable_progress_bar()
        self._device = choose_device("auto")
        try:
            self._net = transformers.OwlViTForObjectDetection.from_pretrained(model, use_safetensors=True).to(
                self._device
            )
            tokenizer = transformers.AutoTokenizer.from_pretrained(model)
        except (OSError, ValueError) as error:
            raise ServiceError(
                model,
                f"it could not be loaded ({type(error).__name__})",
                "Check the network, or give a folder that holds it as --model.",
            ) from None
        self._words = tokenizer(
            list(phrases), padding="max_length", max_length=16, truncation=True, return_tensors="pt"
        ).to(self._device)

    def __call__(self, bgr: Array, threshold: float = THRESHOLD) -> Boxes:
        side = self._net.config.vision_config.image_size
        rgb = (cv2.cvtColor(resize(bgr, (side, side)), cv2.COLOR_BGR2RGB) / np.float32(255) - _MEAN) / _DEVIATION
        with torch.no_grad():
            found = self._net(
                pixel_values=torch.from_numpy(rgb).to(self._device)[None].permute(0, 3, 1, 2), **self._words
            )
        scores, class_id = (part.cpu().numpy() for part in found.logits[0].sigmoid().max(1))
        xyxy = cxcywh_to_xyxy(found.pred_boxes[0].cpu().numpy()) * (bgr.shape[1::-1] * 2)
        return suppress_overlaps(Boxes(xyxy, class_id, scores)[scores >= threshold], 0.3)
