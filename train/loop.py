"""The training loop that all models share."""

import copy
import math
import time
from dataclasses import asdict, dataclass, field
from pathlib import Path

import numpy as np
import torch

from datatools.boxes import Array, Boxes
from datatools.errors import InputError
from datatools.progress import progress
from datatools.samples import Sample
from train.data import TrainingData
from train.evaluation.matching import match
from train.evaluation.of_runs import ignore_for_every_class
from train.evaluation.pairing import pair_samples
from train.evaluation.precision import ap50_costs, best_threshold
from train.evaluation.scores import DEFAULT_THRESHOLD
from train.hardware import choose_device, use_bfloat16
from train.models.base import Model
from train.predictor import to_boxes
from train.settings import TrainSettings
from train.team import Team
from train.weights import Tensors, load_tensors, save_tensors

CHECKPOINT_FILE = "checkpoint.safetensors"
_SECONDS_PER_CHECKPOINT = 15
_WARM_UP_STEPS = 40
_DECAY_SHARE = 0.7
_AVERAGING = 0.01
_SECONDS_TO_SAVE = 2.5
# Validation sets are small, so earlier weights must be clearly better to win over later ones.
_CLEARLY_BETTER = 0.03
_LEAST_TO_CHOOSE_BY = 30
_OBJECTS_FOR_HALF_TRUST = 15
_VALIDATION_PIXELS = 80_000_000


@dataclass
class State:
    """`curve` rows are step, seconds, mean loss, and validation AP50 or None."""

    step: int = 0
    seconds: float = 0
    checks: int = 0
    check_seconds: float = 0
    best_ap50: float | None = None
    best_step: int = 0
    threshold: float | None = None
    curve: list[tuple[int, float, float, float | None]] = field(default_factory=list)


class Trainer:
    """`started` is the `time.monotonic()` from which the budget counts."""

    def __init__(self, model: Model, data: TrainingData, settings: TrainSettings, folder: Path, started: float) -> None:
        self.data, self.settings, self.checkpoint = data, settings, folder / CHECKPOINT_FILE
        self.team = Team()
        self.device = choose_device(settings.device)
        self.bfloat16 = use_bfloat16(self.device, settings.precision)
        self.model = model.to(self.device, memory_format=torch.channels_last).train()  # type: ignore[call-overload]
        self.averaged = copy.deepcopy(self.model).eval()
        self.optimisers = self.model.optimisers()
        self.state, self.best = State(), Tensors()
        if self.checkpoint.exists():
            self._resume()
        self.started = started - self.state.seconds

    def _resume(self) -> None:
        groups, notes = load_tensors(self.checkpoint)
        self.model.load_state_dict(groups["model"])
        self.averaged.load_state_dict(groups["averaged"])
        for number, optimiser in enumerate(self.optimisers):
            for index, weight in enumerate(optimiser.param_groups[0]["params"]):
                # A fused optimiser needs each moment laid out in memory like its weight.
                optimiser.state[weight] = {
                    name: torch.empty_like(weight).copy_(value) if value.ndim else value.to(self.device)
                    for name, value in groups.get(f"optimiser {number} {index}", {}).items()
                }
        self.state, self.best = State(**notes), groups.get("best", {})

    def _save(self) -> None:
        moments = {
            f"optimiser {number} {index}": part
            for number, optimiser in enumerate(self.optimisers)
            for index, part in optimiser.state_dict()["state"].items()
        }
        groups = {"model": self.model.state_dict(), "averaged": self.averaged.state_dict(), "best": self.best}
        save_tensors(self.checkpoint, groups | moments, asdict(self.state))

    def _autocast(self) -> torch.autocast:
        return torch.autocast(self.device.type, torch.bfloat16, enabled=self.bfloat16)

    def detect(self, bgr: Array) -> Boxes:
        tensor, view = self.model.input.prepare(bgr)
        with torch.no_grad(), self._autocast():
            xyxy, scores = self.averaged(
                torch.from_numpy(tensor).to(self.device).contiguous(memory_format=torch.channels_last)
            )
        return to_boxes(xyxy.cpu().numpy(), scores.cpu().numpy(), view, (bgr.shape[1], bgr.shape[0]))

    def _validation_samples(self) -> list[Sample]:
        """Evenly thinned, so that checking takes a small share of a short budget."""
        pixels = _VALIDATION_PIXELS * min((self.settings.seconds or 300) / 300, 4)
        step = sum(sample.width * sample.height for sample in self.data.val) / pixels
        return self.data.val[:: max(min(math.ceil(step), len(self.data.val) // 30), 1)]

    def _validate(self) -> float | None:
        state, began, samples = self.state, time.monotonic(), self._validation_samples()
        ap50 = threshold = None
        if not self.team.rank and any(sample.boxes for sample in samples):
            truth = [ignore_for_every_class(sample, len(self.data.classes)) for sample in samples]
            pairing = pair_samples(
                self.data.classes, truth, [self.detect(self.data.pixels(sample)) for sample in samples]
            )
            matches = match(pairing)
            ap50, threshold = ap50_costs(pairing, matches)[0], best_threshold(pairing, matches)
            # The best threshold for a handful of objects is mostly luck, and lies just below the faintest one found.
            trust = len(pairing.truth.boxes) / (len(pairing.truth.boxes) + _OBJECTS_FOR_HALF_TRUST)
            threshold = threshold and trust * threshold + (1 - trust) * DEFAULT_THRESHOLD
        too_few = len(samples) < _LEAST_TO_CHOOSE_BY
        if too_few or ap50 is None or state.best_ap50 is None or ap50 > state.best_ap50 - _CLEARLY_BETTER:
            state.best_ap50, state.best_step, state.threshold = ap50, state.step, threshold
            self.best = {name: tensor.clone() for name, tensor in self.averaged.state_dict().items()}
        state.checks, state.check_seconds = state.checks + 1, time.monotonic() - began
        return ap50

    def _share_done(self) -> float:
        if self.settings.epochs:
            frames_per_step = self.model.frames_per_step * self.team.size
            return self.state.step / math.ceil(self.settings.epochs * len(self.data.train) / frames_per_step)
        budget = self.settings.seconds or 0
        return self.state.seconds / max(budget - self.state.check_seconds - _SECONDS_TO_SAVE, budget / 2)

    def _step(self, batch: tuple[Array, ...], rate_share: float) -> float:
        pixels, *targets = batch
        # BGR becomes RGB on the way.
        arrays = [np.stack([pixels[..., index] for index in range(pixels.shape[3])][::-1], axis=3), *targets]
        images, *tensors = (torch.from_numpy(array).to(self.device) for array in arrays)
        with self._autocast():
            loss = self.model.loss(images.permute(0, 3, 1, 2).float().div_(255), *tensors)
        if not math.isfinite(value := loss.item()):
            raise InputError(
                "training",
                f"the loss is {value} at step {self.state.step}",
                "Lower the rate, as in --set learning_rate=0.0005.",
            )
        self.model.zero_grad()
        loss.backward()
        self.team.average_gradients(self.model.parameters())
        if self.model.decays:
            torch.nn.utils.clip_grad_norm_(self.model.parameters(), 5, foreach=self.device.type != "mps")
        for optimiser in self.optimisers:
            optimiser.param_groups[0]["lr"] = optimiser.defaults["lr"] * rate_share
            optimiser.step()
        self.state.step += 1
        return value

    def run(self) -> State:
        """Train to the end of the budget. Afterwards `averaged` holds the weights that validation chose."""
        state, settings = self.state, self.settings
        torch.manual_seed(settings.seed + state.step + self.team.rank)
        batches = self.model.batches(
            self.data, np.random.default_rng([settings.seed, state.step, self.team.rank]), self.detect
        )
        averaged, live = (
            [t for t in net.state_dict().values() if t.is_floating_point()] for net in (self.averaged, self.model)
        )
        peak_rate = 0.5 if settings.parent else 1
        check_at = np.linspace(0, 1, max(round((settings.seconds or 600) / 150), 2) + 1)[1:-1] ** 0.5
        losses, saved_at, done = [], state.seconds, 0.0
        with progress("Training", 1) as advance:
            while True:
                rate = (
                    min((state.step + 1) / _WARM_UP_STEPS, 1) * min((1 - self._share_done()) / _DECAY_SHARE + 0.02, 1)
                    if self.model.decays
                    else 1
                )
                losses.append(self._step(next(batches), peak_rate * max(rate, 0.02)))
                torch._foreach_lerp_(averaged, live, max(_AVERAGING, state.step**-0.7) if self.model.decays else 1.0)
                clock = time.monotonic() - self.started, state.check_seconds
                state.seconds, state.check_seconds = self.team.from_leader(clock)
                share = min(self._share_done(), 1)
                advance(share - done)
                done = share
                finished = share >= 1 and (bool(settings.epochs) or state.step >= _WARM_UP_STEPS)
                checks = finished or (state.checks < len(check_at) and check_at[state.checks] <= share < 1)
                if checks or state.seconds - saved_at > _SECONDS_PER_CHECKPOINT:
                    state.curve.append(
                        (
                            state.step,
                            round(state.seconds, 1),
                            float(np.mean(losses)),
                            self._validate() if checks else None,
                        )
                    )
                    if finished:
                        break
                    losses, saved_at = [], state.seconds
                    if not self.team.rank:
                        self._save()
        self.averaged.load_state_dict(self.best)
        return state
