"""The workers' half of `fetch`: download one URL, check it, and store its image."""

import asyncio
import zlib
from collections.abc import Awaitable, Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import cycle
from pathlib import Path, PurePosixPath

from converters.box_list import BoxList
from converters.documents import load_xml
from converters.formats.url_lists import Entry
from converters.formats.voc import parse_annotation
from datatools.boxes import Boxes
from datatools.errors import InputError, require_choice, require_range
from datatools.executor import Cluster, core_count
from datatools.fetching.download import Downloader, Failed, Limits
from datatools.files import content_hash, safe_name
from datatools.images import BadImage, load_picture
from datatools.samples import SPLITS, Sample, Skip
from datatools.store.images import store_picture
from datatools.tidy import fit_to_image
from pipelines.ingest.photos import Photo

# Content hashes of Flickr's two "photo unavailable" pictures.
_KNOWN_PLACEHOLDERS = {"258813f6cb1848bff71e41ecf4a5fea7", "6f38049c08670c05cf14fc02d1fbcc84"}
_MIN_SIDE_PX = 8


@dataclass(frozen=True)
class FetchOptions:
    """`synsets` maps an id or a name to its class, or to None for its own name. `boxes` is a folder of ImageNet XML."""

    class_name: str | None = None
    empty: bool = False
    synsets: Mapping[str, str | None] = field(default_factory=dict)
    synset_names: Path | None = None
    per_class: int | None = None
    boxes: Path | None = None
    split: str | None = None
    retry: bool = False
    limits: Limits = field(default_factory=Limits)
    tags: Mapping[str, str] = field(default_factory=dict)

    def __post_init__(self) -> None:
        require_range("--per-class", self.per_class, 1)
        require_choice("--split", self.split or "train", SPLITS)
        if self.empty and (self.class_name or self.boxes):
            raise InputError("--empty", "it contradicts --class and --boxes", "Give one or the other.")


@dataclass(frozen=True)
class Outcome:
    url: str
    quota: str
    photo: Photo | None = None
    failure: Failed | None = None
    skips: tuple[Skip, ...] = ()


@dataclass(frozen=True)
class Job:
    """`class_ids` has an id for each name that `box_file` may use, in lower case."""

    entry: Entry
    quota: str
    class_id: int | None
    box_file: Path | None
    class_ids: Mapping[str, int]


def _with_labels(sample: Sample, job: Job, skips: list[Skip]) -> Sample:
    sample = replace(sample, class_id=job.class_id)
    if job.class_id is None or job.box_file is None:
        return sample
    try:
        (width, height), objects = parse_annotation(load_xml(job.box_file), job.box_file, "zero-based")
    except InputError as error:
        skips.append(Skip(job.box_file.name, "box file that cannot be read", error.cause))
        return sample
    boxes = BoxList()
    for name, xyxy, _ in objects:
        boxes.add(xyxy, job.class_ids.get(name.strip().casefold(), job.class_id))
    return replace(sample, width=round(width), height=round(height), boxes=boxes.build() or None)


class Worker:
    """Await a call for each job, all on one event loop."""

    def __init__(self, options: FetchOptions, images_folder: Path) -> None:
        self._options, self._images_folder = options, images_folder
        self._pool = ThreadPoolExecutor(core_count())
        self._downloader: Downloader | None = None

    def _check(self, job: Job, url: str, data: bytes) -> Outcome:
        try:
            picture = load_picture(data, url)
        except BadImage as error:
            raise Failed("HTML page" if data.lstrip(b"\xef\xbb\xbf \t\r\n")[:1] == b"<" else error.reason) from None
        is_known = len(data) < 2**14 and content_hash(data) in _KNOWN_PLACEHOLDERS
        if is_known or min(picture.width, picture.height) < _MIN_SIDE_PX:
            raise Failed("placeholder")
        stem, skips = safe_name(job.entry.image_id or PurePosixPath(url.partition("?")[0]).stem), list[Skip]()
        sample = Sample(f"{stem}.{picture.extension}", 0, 0, split=self._options.split)
        sample = replace(sample, boxes=Boxes()) if self._options.empty else _with_labels(sample, job, skips)
        sample = fit_to_image(sample, (picture.width, picture.height), picture.exif_orientation, skips)
        sample = replace(sample, class_id=None) if sample.boxes else sample
        return Outcome(url, job.quota, Photo(sample, store_picture(self._images_folder, picture)), skips=tuple(skips))

    async def __call__(self, job: Job) -> Outcome:
        downloader = self._downloader = self._downloader or Downloader(self._options.limits)
        url = job.entry.url or ""
        try:
            data = await downloader.get(url)
            # Holding a slot while checking keeps bodies from piling up in memory.
            async with downloader.slots:
                return await asyncio.get_running_loop().run_in_executor(self._pool, self._check, job, url, data)
        except Failed as failure:
            return Outcome(url, job.quota, failure=failure)

    async def close(self) -> None:
        self._pool.shutdown()
        if self._downloader:
            await self._downloader.close()


def on_cluster(machines: Cluster, options: FetchOptions, images_folder: Path) -> Callable[[Job], Awaitable[Outcome]]:
    """A worker on each machine. A host's URLs all go to one of them, so that the polite limit holds across all.

    A given number of connections is shared out instead.
    """
    given = options.limits.connections
    count = min(machines.machines, given or machines.machines)
    options = replace(options, limits=replace(options.limits, connections=given and given // count))
    workers = [machines.service(partial(Worker, options, images_folder)) for _ in range(count)]
    turns = cycle(workers)

    def route(job: Job) -> Awaitable[Outcome]:
        host = (job.entry.url or "").partition("://")[2].partition("/")[0].lower()
        return (next(turns) if given else workers[zlib.crc32(host.encode()) % count])(job)

    return route
