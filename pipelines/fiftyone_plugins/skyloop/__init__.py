"""Buttons in the FiftyOne App that act on the selected frames."""

import json
import os
from contextlib import closing
from pathlib import Path
from typing import Any

import fiftyone.operators as foo
from fiftyone.operators import types

from annotate.fifty_one.app import PROJECT_VARIABLE, SHOWN_VARIABLE
from annotate.fifty_one.content import Shown, build_content
from annotate.fifty_one.dataset import refresh
from annotate.fifty_one.documents import stable_id
from annotate.gallery.embedding import Embedding
from datatools.boxes import xywh_to_xyxy
from datatools.errors import SkyloopError
from datatools.images import read_image
from datatools.store.project import Project
from datatools.store.samples import set_status
from pipelines.ingest.add import add_around
from pipelines.labelling import push
from train.embeddings.embedder import cut_out

_LOOK_ALIKES = 50


def _selection(ctx: Any) -> Any:
    ids = [ctx.current_sample] if ctx.current_sample else ctx.selected
    return ctx.view.select(ids) if ids else None


def _selected_ids(ctx: Any) -> list[int]:
    chosen = _selection(ctx)
    return [] if chosen is None else list(dict.fromkeys(chosen.values("skyloop_id")))


class _Action(foo.Operator):
    key = label = icon = ""

    @property
    def config(self) -> foo.OperatorConfig:
        return foo.OperatorConfig(name=self.key, label=self.label)

    def resolve_placement(self, ctx: Any) -> types.Placement:
        return types.Placement(
            types.Places.SAMPLES_GRID_ACTIONS, types.Button(label=self.label, icon=self.icon, prompt=False)
        )

    def act(self, project: Project, ids: list[int], shown: Shown) -> tuple[str, str | None]:
        """Do it, and return a message and perhaps a link."""
        raise NotImplementedError

    def execute(self, ctx: Any) -> None:
        if not (ids := _selected_ids(ctx)):
            ctx.ops.notify("Select some frames first.", variant="warning")
            return
        shown = Shown(**json.loads(os.environ[SHOWN_VARIABLE]))
        try:
            with closing(Project(os.environ[PROJECT_VARIABLE])) as project:
                message, link = self.act(project, ids, shown)
                if link is None:
                    refresh(project, build_content(project, shown))
        except SkyloopError as error:
            ctx.ops.notify(str(error), variant="error")
            return
        ctx.ops.clear_selected_samples()
        if link is None:
            ctx.ops.notify(message, variant="success")
            ctx.ops.reload_dataset()
        else:
            outputs = types.Object()
            outputs.md(f"{message} [Open Label Studio]({link})", name="sent")
            ctx.trigger("show_output", {"outputs": types.Property(outputs).to_json(), "results": {}})


class SendToLabelStudio(_Action):
    key, label, icon = "send_to_label_studio", "Send to Label Studio", "edit"

    def act(self, project: Project, ids: list[int], shown: Shown) -> tuple[str, str | None]:
        report = push(project, ids=ids, run=next(iter(shown.runs), None))
        return f"{report.created + report.updated + report.unchanged} frames wait to be fixed.", report.url


class ExcludeFrames(_Action):
    key, label, icon = "exclude_frames", "Exclude from the project, or bring back", "block"

    def act(self, project: Project, ids: list[int], shown: Shown) -> tuple[str, str | None]:
        if excluded := set_status(project, ids, "excluded", only_if="kept"):
            return f"Excluded {excluded} frames. The view 'Excluded' shows them.", None
        return f"Brought back {set_status(project, ids, 'kept', only_if='excluded')} frames.", None


class TakeMoreFrames(_Action):
    key, label, icon = "take_more_frames", "Take more frames from around this moment", "burst_mode"

    def act(self, project: Project, ids: list[int], shown: Shown) -> tuple[str, str | None]:
        return f"Added {add_around(project, ids).added} frames.", None


class MoreLikeThis(_Action):
    key, label, icon = "more_like_this", "More like this", "image_search"

    def execute(self, ctx: Any) -> None:
        crops = []
        for sample in _selection(ctx) or ():
            fields = (sample[name] for name in ("truth", "predictions", "proposals") if sample.has_field(name))
            if field := next((field for field in fields if field and getattr(field, "detections", True)), None):
                image = read_image(Path(sample.filepath))
                for box in getattr(field, "detections", [field]):
                    crops.append(cut_out(image, xywh_to_xyxy(box.bounding_box)[0] * (image.shape[1::-1] * 2)))
        if not crops:
            ctx.ops.notify("Select frames or patches that have a box.", variant="warning")
            return
        try:
            with closing(Project(os.environ[PROJECT_VARIABLE])) as project:
                found = Embedding(project).more_like(crops, _LOOK_ALIKES)
        except SkyloopError as error:
            ctx.ops.notify(str(error), variant="error")
            return
        ids = list(dict.fromkeys(str(stable_id(ctx.dataset.name, box.sample_id)) for box, _ in found))
        ctx.ops.clear_selected_samples()
        ctx.ops.set_view(ctx.dataset.select(ids, ordered=True))
        ctx.ops.notify(f"The {len(ids)} frames with the most alike boxes.", variant="success")


def register(plugin: Any) -> None:
    for operator in (SendToLabelStudio, ExcludeFrames, TakeMoreFrames, MoreLikeThis):
        plugin.register(operator)
