"""Weights on disk: safetensors for training, ONNX for use. Nothing is ever pickled."""

import io
import json
import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import onnx
import safetensors
import safetensors.torch
import torch

from datatools.errors import InputError
from datatools.files import write_atomically
from train.models.base import Model
from train.predictor import METADATA_KEY, model_metadata

Tensors = dict[str, torch.Tensor]


def save_tensors(
    path: Path, groups: Mapping[str, Mapping[str, torch.Tensor]], notes: Mapping[str, Any] | None = None
) -> None:
    flat = {
        f"{group}/{name}".lstrip("/"): tensor.detach().cpu().contiguous()
        for group, part in groups.items()
        for name, tensor in part.items()
    }
    write_atomically(path, safetensors.torch.save(flat, {"notes": json.dumps(notes)}))


def load_tensors(path: Path) -> tuple[dict[str, Tensors], Any]:
    groups: dict[str, Tensors] = {}
    try:
        with safetensors.safe_open(path, "pt") as file:
            for key in file.keys():  # noqa: SIM118  (it is no mapping)
                group, _, name = key.rpartition("/")
                groups.setdefault(group, {})[name] = file.get_tensor(key)
            return groups, json.loads((file.metadata() or {}).get("notes", "null"))
    except (safetensors.SafetensorError, FileNotFoundError) as error:
        raise InputError(
            path, f"it is not a readable safetensors file ({error})", "Restore it, or train anew."
        ) from None


def inherit(model: Model, weights: Tensors, class_positions: Sequence[int]) -> None:
    """Start from an earlier run. `class_positions` gives each of its classes' place among ours, or -1."""
    ours = model.state_dict()
    for name, theirs in weights.items():
        if name.startswith(f"{model.class_layer}."):
            per_class = model.rows_per_class
            if ours[name].shape[1:] == theirs.shape[1:] and len(theirs) >= per_class * len(class_positions):
                # A new class starts out unlikely, so that it takes nothing from the known ones.
                ours[name][: model.class_count * per_class] = -2 * name.endswith("bias")
                for old, new in enumerate(class_positions):
                    if new >= 0:
                        ours[name][new * per_class : (new + 1) * per_class] = theirs[
                            old * per_class : (old + 1) * per_class
                        ]
        elif name in ours and ours[name].shape == theirs.shape:
            ours[name].copy_(theirs)


def trace_onnx(net: torch.nn.Module, example: torch.Tensor, outputs: list[str], free_axes: dict[int, str]) -> bytes:
    """The input is called `image`."""
    with warnings.catch_warnings(action="ignore"):
        # The tracing exporter takes a second where the newer one takes ten, out of a budget of minutes.
        torch.onnx.export(
            net.cpu().eval(),
            (example,),
            data := io.BytesIO(),  # type: ignore[arg-type]
            input_names=["image"],
            output_names=outputs,
            dynamic_axes={"image": free_axes} if free_axes else None,
            opset_version=17,
            dynamo=False,
        )
    return data.getvalue()


def write_onnx(model: Model, path: Path, classes: tuple[str, ...], threshold: float) -> None:
    """The file carries its classes, threshold and input form, so it is complete by itself."""
    form = model.input
    example = torch.zeros(1, 1 if form.grey else 3, form.size or 250, form.size or 330)
    graph = onnx.load_from_string(
        trace_onnx(model, example, ["boxes", "scores"], {} if form.size else {2: "height", 3: "width"})
    )
    onnx.helper.set_model_props(graph, {METADATA_KEY: model_metadata(classes, threshold, form)})
    write_atomically(path, graph.SerializeToString())
