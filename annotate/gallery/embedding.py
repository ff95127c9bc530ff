"""A project's embedding, pretrained or tuned, with its cached vectors."""

from collections.abc import Iterable, Sequence
from functools import cached_property
from itertools import chain

import numpy as np

from annotate.examples import Example, crops, current_boxes
from annotate.gallery.vectors import VectorStore
from datatools.boxes import Array
from datatools.executor import batches
from datatools.files import safe_name
from datatools.progress import track
from datatools.store.project import Project
from train.embeddings.embedder import DEFAULT_BACKBONE, Embedder, Head, backbone_file

STATE = "embedding"
FOLDER = "gallery"
_CROPS_PER_WRITE = 256


def is_in_use(project: Project) -> bool:
    """Whether the project has a gallery or cached vectors, so that other commands may spend time on them."""
    return (project.root / FOLDER).exists() or (project.root / ".skyloop" / "embeddings").exists()


class Embedding:
    """*Features* are the network's vectors, which are cached. `finish` applies the tuned layer, if there is one.

    With a `backbone`, it is that pretrained one, whatever the project has tuned.
    """

    def __init__(self, project: Project, backbone: str | None = None) -> None:
        self.project, self.folder = project, project.root / FOLDER
        self.state = {"backbone": backbone} if backbone else project.recall(STATE, {"backbone": DEFAULT_BACKBONE})

    @cached_property
    def features(self) -> Embedder:
        network = self.state.get("network")
        return Embedder(self.folder / network if network else backbone_file(self.state["backbone"]))

    @cached_property
    def _head(self) -> Head | None:
        if "head" not in self.state:
            return None
        with np.load(self.folder / self.state["head"]) as file:
            return Head(file["weight"], file["bias"])

    def finish(self, features: Array) -> Array:
        return self._head(features) if self._head else features

    def __call__(self, pictures: Iterable[Array]) -> Array:
        return self.finish(self.features(pictures))

    def store(self, kind: str) -> VectorStore:
        name = safe_name(self.state.get("network") or self.state["backbone"])
        return VectorStore(self.project.private_folder("embeddings") / f"{name}-{kind}", self.features.size)

    def extend(self, store: VectorStore, examples: Iterable[Example], total: int | None) -> None:
        """Append examples in the order of their `box_id`. The store's lock must be held."""
        for batch in batches(track(examples, "Embedding", total), _CROPS_PER_WRITE):
            store.append([example.box_id or 0 for example in batch], self.features(crops(batch)))

    def index_boxes(self) -> VectorStore:
        """Embed the boxes that are new since the last call. A stored box never changes, so its vector holds."""
        store = self.store("boxes")
        with store.lock:
            new = current_boxes(self.project, after=store.last_id)
            if first := next(new, None):
                self.extend(store, chain([first], new), self.project.value("SELECT max(id) FROM boxes") - store.last_id)
        return store

    def features_of(self, examples: Sequence[Example], store: VectorStore | None = None) -> Array:
        """From `store` or the cache of boxes where they have an id, and computed for the rest."""
        result, found = np.empty((len(examples), self.features.size), np.float32), np.zeros(len(examples), bool)
        if any(example.box_id for example in examples):
            found, vectors = (self.index_boxes() if store is None else store).get(
                [example.box_id or 0 for example in examples]
            )
            result[found] = vectors
        rest = [examples[row] for row in np.flatnonzero(~found).tolist()]
        result[~found] = self.features(crops(track(rest, "Embedding", len(rest))))
        return result

    def more_like(self, pictures: Iterable[Array], count: int) -> list[tuple[Example, float]]:
        """The true and proposed boxes that are nearest to the mean of some crops, with their cosine similarity."""
        features = self.features(pictures)
        ids, near = self.index_boxes().near(features.mean(axis=0))
        similarity = dict(
            zip(ids.tolist(), (self.finish(near) @ self.finish(features).mean(axis=0)).tolist(), strict=True)
        )
        ranked = sorted(similarity, key=lambda key: -similarity[key])
        found: list[Example] = []
        for batch in batches(ranked, 2 * count):
            found += sorted(current_boxes(self.project, batch), key=lambda box: -similarity[box.box_id])
            if len(found) >= count:
                break
        return [(box, similarity[box.box_id]) for box in found[:count]]
