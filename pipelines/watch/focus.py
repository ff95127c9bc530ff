"""What the player follows instead of a run's detections: an ImageNet class, or a drawn box."""

import threading
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import cv2
import numpy as np

from annotate.proposing.heat_boxes import CLOSING, THRESHOLD, heat_boxes
from annotate.proposing.synset_sets import imagenet_classes
from annotate.tracking.follower import Follower
from datatools.boxes import Array, Boxes, ordered_corners
from datatools.images import to_grey

if TYPE_CHECKING:
    from annotate.proposing.activation import Classifier

MODELS = ("mobilenetv4_conv_small.e2400_r224_in1k", "resnet18.a1_in1k", "resnet50.a1_in1k")
_OFFERED = 20


@dataclass(frozen=True)
class Settings:
    """`method` is activation or saliency for a class, and tracker or features for a box."""

    method: str = "activation"
    model: str = MODELS[0]
    heat_threshold: float = THRESHOLD
    closing: int = CLOSING
    show_heat: bool = False


class Focus:
    """`name` is that of what is followed, or None."""

    def __init__(self) -> None:
        self.name: str | None = None
        self._settings, self._output, self._least_likelihood = Settings(), 0, 0.0
        self._classifiers: dict[str, Classifier] = {}
        self._loading = threading.Lock()
        self._xyxy: Array | None = None

    def _classifier(self, name: str) -> "Classifier":
        with self._loading:
            from annotate.proposing.activation import Classifier

            if name not in self._classifiers:
                self._classifiers = {name: Classifier(name)}
            return self._classifiers[name]

    def likeliest(self, bgr: Array) -> list[tuple[int, str, float]]:
        classifier = self._classifier(self._settings.model)
        shares = classifier.likelihoods(classifier.features(bgr))
        return [(i, imagenet_classes()[i][1][0], float(shares[i])) for i in np.argsort(-shares)[:_OFFERED].tolist()]

    def change(self, wish: dict[str, Any], bgr: Array) -> None:
        """Take the page's settings, and perhaps a new `output` or `box` to follow, or a `release`."""
        settings, before = Settings(**wish["settings"]), self._settings
        classifier = None if settings.method == "tracker" else self._classifier(settings.model)
        self._settings = settings
        if "release" in wish:
            self.name = self._xyxy = None
        elif "output" in wish:
            self._output, self.name = wish["output"], imagenet_classes()[wish["output"]][1][0]
        elif "box" in wish:
            self._xyxy, self.name = ordered_corners(np.array([wish["box"]]) * (bgr.shape[1::-1] * 2))[0], "object"
        elif (settings.method, settings.model) == (before.method, before.model):
            return
        if self.name is None:
            return
        if classifier and settings.method in ("activation", "saliency"):
            from annotate.proposing.activation import PRESENT

            if self.name == "object" and self._xyxy is not None:
                x0, y0, x1, y1 = self._xyxy.clip(0).astype(int)
                self._output, self.name, _ = self.likeliest(bgr[y0 : y1 + 1, x0 : x1 + 1])[0]
            # The person has said that it is there now, however unlikely the classifier finds that.
            self._least_likelihood = min(PRESENT, self._heat(bgr)[1] / 4)
        elif self._xyxy is None:
            self.name = None
        elif classifier:
            self._reference, self._least_likelihood = classifier.reference(bgr, self._xyxy), 0.05
        else:
            self._follower = Follower(to_grey(bgr), self._xyxy)

    def _heat(self, bgr: Array) -> tuple[Array, float]:
        classifier, method = self._classifier(self._settings.model), self._settings.method
        if method == "features":
            return classifier.resemblance(bgr, self._reference)
        return (classifier.saliency if method == "saliency" else classifier.activation)(bgr, [self._output])

    def find(self, bgr: Array, shown: Array) -> tuple[Boxes, Array]:
        """The boxes on `bgr`, and the picture to show, with the heat map on it if that is wanted."""
        settings = self._settings
        if settings.method == "tracker":
            likeness = self._follower.step(to_grey(bgr))
            boxes = Boxes(self._follower.xyxy, [0], [likeness]) if likeness else Boxes()
        else:
            heat, likelihood = self._heat(bgr)
            boxes = heat_boxes(heat, bgr, settings.heat_threshold, settings.closing)
            boxes = boxes[: len(boxes) * (likelihood >= self._least_likelihood)]
            if settings.show_heat:
                colours = cv2.applyColorMap(cv2.resize(np.uint8(255 * heat), shown.shape[1::-1]), cv2.COLORMAP_INFERNO)
                shown = cv2.addWeighted(shown, 0.55, colours, 0.45, 0)
        if inside := boxes.clipped(*bgr.shape[1::-1]):
            self._xyxy = inside.xyxy[0]
        return boxes, shown
