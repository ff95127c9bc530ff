"""Metric learning: drawing the vectors of one class together, and those of different classes apart."""

from collections.abc import Callable, Sequence

import numpy as np
import torch
from pytorch_metric_learning import losses, miners
from torch import nn

from datatools.boxes import Array
from datatools.progress import track
from train.embeddings.embedder import Head, square, to_batch
from train.embeddings.network import EmbeddingNet
from train.embeddings.settings import TuneSettings
from train.hardware import choose_device

_HEAD_STEPS = 150
_HEAD_RATE = 3e-4
_WHOLE_STEPS = 1000
_SLOWER_AFTER_STEPS = 10_000


def _fit(
    net: nn.Module, inputs: Callable[[Array], Array], class_ids: Array, settings: TuneSettings, device: torch.device
) -> None:
    rng, (_, class_ids) = np.random.default_rng(settings.seed), np.unique(class_ids, return_inverse=True)
    members = [np.flatnonzero(class_ids == key) for key in range(class_ids.max() + 1)]
    loss = {
        "triplet": lambda: losses.TripletMarginLoss(margin=0.2),
        "proxy-nca": lambda: losses.ProxyNCALoss(len(members), settings.size, softmax_scale=4),
        "margin": losses.MarginLoss,
    }[settings.loss]().to(device)
    miner = miners.DistanceWeightedMiner() if settings.loss == "margin" and settings.size <= 128 else None
    net.to(device)
    if settings.loss == "proxy-nca":
        # Random proxies would pull the classes away from where the pretrained network has put them.
        with torch.no_grad():
            centres = [
                net(torch.from_numpy(inputs(rows[:: len(rows) // 8 + 1])).to(device)).mean(0) for rows in members
            ]
            loss.proxies.copy_(nn.functional.normalize(torch.stack(centres)))
    weights = [*net.parameters(), *loss.parameters()]
    optimiser = (
        torch.optim.SGD(weights, 1e-3, momentum=0.9) if settings.whole else torch.optim.Adam(weights, _HEAD_RATE)
    )
    schedule = torch.optim.lr_scheduler.MultiStepLR(optimiser, [_SLOWER_AFTER_STEPS])
    classes, each = (4, 2) if settings.whole else (16, 4)
    steps = settings.steps or (_WHOLE_STEPS if settings.whole else _HEAD_STEPS)
    for _ in track(range(steps), "Tuning", steps):
        rows = np.concatenate([rng.choice(members[key], each) for key in rng.permutation(len(members))[:classes]])
        vectors = nn.functional.normalize(net(torch.from_numpy(inputs(rows)).to(device)))
        labels = torch.from_numpy(class_ids[rows]).to(device)
        optimiser.zero_grad()
        loss(vectors, labels, miner(vectors, labels) if miner else None).backward()
        optimiser.step()
        schedule.step()


def tune_head(features: Array, class_ids: Array, settings: TuneSettings) -> Head:
    """It starts as a rotation, which keeps distances, so that classes it never saw stay as well apart as they were."""
    torch.manual_seed(settings.seed)
    layer, mean = nn.Linear(features.shape[1], settings.size, bias=False), features.mean(axis=0)
    nn.init.orthogonal_(layer.weight)
    _fit(layer, lambda rows: features[rows] - mean, class_ids, settings, torch.device("cpu"))
    weight = layer.weight.detach().numpy()
    return Head(weight, -weight @ mean)


def tune_network(crops: Sequence[Array], class_ids: Array, settings: TuneSettings) -> EmbeddingNet:
    """A batch of eight is too small for batch norm, so its statistics stay as they were pretrained."""
    torch.manual_seed(settings.seed)
    net = EmbeddingNet(settings.backbone, settings.size)
    _fit(net, lambda rows: to_batch(square(crops[row]) for row in rows), class_ids, settings, choose_device("auto"))
    return net
