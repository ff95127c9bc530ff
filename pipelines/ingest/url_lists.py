"""`fetch`: download a URL list into a project, keeping an outcome for every URL."""

import asyncio
import time
from collections import Counter
from collections.abc import Callable, Iterator
from pathlib import Path

from converters.formats.url_lists import Entry, read_url_list
from datatools.classes import ClassList
from datatools.executor import Cluster, cluster, run_coroutine
from datatools.fetching.download import DEFAULT_CONNECTIONS, PRIVATE
from datatools.fetching.synsets import resolve_synsets
from datatools.files import require_path, walk_files
from datatools.progress import log, progress
from datatools.samples import Skip
from datatools.store.project import Project
from datatools.store.sources import ensure_source, record_skips
from pipelines.ingest.options import AddReport
from pipelines.ingest.photos import Photo, commit_photos
from pipelines.ingest.url_worker import FetchOptions, Job, Outcome, Worker, on_cluster

# A photo may be mirrored once or twice. What this many URLs return is somebody's error picture.
PLACEHOLDER_URLS = 4
_WAITING_PER_CONNECTION = 8
_SECONDS_PER_COMMIT = 0.5


class _Fetch:
    """`quota` is what `per_class` counts under: the class, or the synset for images that are declared empty."""

    def __init__(self, project: Project, path: Path, options: FetchOptions) -> None:
        self.project, self.path, self.options, self.report = project, path, options, AddReport()
        self.synsets = resolve_synsets(
            {key: name or options.class_name for key, name in options.synsets.items()}, options.synset_names
        )
        self.xml = (
            {file.stem: file for file in walk_files(require_path(options.boxes)) if file.suffix.lower() == ".xml"}
            if options.boxes
            else {}
        )
        next(read_url_list(path), None)
        self.classes = ClassList(project.classes)
        self.source_id = ensure_source(project, "urls", path, tags=options.tags)
        query = "SELECT quota, count(*) FROM downloads WHERE source_id = ? AND outcome = 'ok' GROUP BY quota"
        self.have = Counter[str](dict(project.db.execute(query, (self.source_id,))))
        self.waiting: dict[str, str] = {}
        self.under_way = Counter[str]()
        self.finished: list[Outcome] = []

    def _class_of(self, entry: Entry) -> str:
        return self.synsets.get(entry.image_id[:9]) or self.options.class_name or entry.class_name

    def _verdict(self, outcome: Outcome, photos: dict[str, Photo]) -> str:
        """Tell a new image from a copy and from a placeholder, taking a placeholder's first arrival back."""
        assert outcome.photo
        project, digest = self.project, outcome.photo.image.hash
        earlier = project.db.execute(
            "SELECT outcome, quota, source_id FROM downloads WHERE image_hash = ?", (digest,)
        ).fetchmany(PLACEHOLDER_URLS)
        if len(earlier) + 1 < PLACEHOLDER_URLS:
            if earlier:
                return "byte copy"
            photos[digest] = outcome.photo
            self.have[outcome.quota] += 1
            return "ok"
        for was, quota, source_id in earlier:
            if was != "placeholder" and source_id == self.source_id:
                self.have[quota] -= was == "ok"
                self.report.skipped["placeholder"] += 1
                self.report.skipped["byte copy"] -= was == "byte copy"
        project.db.execute(
            "UPDATE downloads SET outcome = 'placeholder' WHERE image_hash = ? AND outcome != 'placeholder'",
            (digest,),
        )
        if photos.pop(digest, None) is None:
            query = """UPDATE samples SET status = 'removed' WHERE image_id = (SELECT id FROM images WHERE hash = ?)
                       AND status = 'kept'
                       AND source_id IN (SELECT id FROM sources WHERE kind = 'urls')
                       AND NOT EXISTS (SELECT 1 FROM revisions WHERE id = truth_id AND origin = 'human')"""
            self.report.added = max(self.report.added - project.db.execute(query, (digest,)).rowcount, 0)
        return "placeholder"

    def commit(self) -> None:
        outcomes, self.finished = self.finished, []
        photos: dict[str, Photo] = {}
        with self.project.transaction():
            for outcome in outcomes:
                verdict = outcome.failure.reason if outcome.failure else self._verdict(outcome, photos)
                may_retry, digest = (
                    bool(outcome.failure and outcome.failure.may_retry),
                    outcome.photo and outcome.photo.image.hash,
                )
                row = (outcome.url, self.source_id, verdict, may_retry, outcome.quota, digest)
                self.project.db.execute("INSERT OR REPLACE INTO downloads VALUES (?, ?, ?, ?, ?, ?)", row)
                self.report.skipped[verdict] += verdict != "ok"
                self.under_way[self.waiting.pop(outcome.url)] -= 1
            skips = [skip for outcome in outcomes for skip in outcome.skips]
            record_skips(self.project, self.source_id, skips)
            commit_photos(self.project, self.source_id, list(photos.values()), self.classes.names, self.report)
        self.report.count(skips)
        self.report.seen += len(outcomes)

    def _untried(self) -> Iterator[tuple[Entry, str]]:
        options = self.options
        quotas = set(self.synsets if options.empty else self.synsets.values()) or (
            {options.class_name} if options.class_name else set()
        )
        for entry in read_url_list(self.path, self.synsets):
            quota = entry.image_id[:9] * bool(self.synsets) if options.empty else self._class_of(entry)
            if options.per_class and self.have[quota] >= options.per_class:
                if quotas and all(self.have[name] >= options.per_class for name in quotas):
                    return
            elif entry.url is None:
                record_skips(self.project, self.source_id, [Skip(f"line {entry.line}", "line without a URL")])
                self.report.skipped["line without a URL"] += 1
            else:
                known = self.project.db.execute(
                    "SELECT outcome, may_retry FROM downloads WHERE url = ?", (entry.url,)
                ).fetchone()
                again = known and (
                    (known[1] and options.retry) or (known[0] == PRIVATE and options.limits.allow_private)
                )
                if entry.url in self.waiting or (known and not again):
                    self.report.skipped["URL that was tried before"] += 1
                else:
                    yield entry, quota

    def _job(self, entry: Entry, quota: str) -> Job:
        name, box_file = None if self.options.empty else self._class_of(entry), self.xml.get(entry.image_id)
        class_id, class_ids = self.classes.add(name) if name else None, {}
        if box_file:
            class_ids = {name.casefold(): key for key, name in enumerate(self.classes.names)}
            class_ids |= {
                s: class_ids[name.casefold()] for s, name in self.synsets.items() if name.casefold() in class_ids
            }
        return Job(entry, quota, class_id, box_file, class_ids)

    async def run(self, advance: Callable[[float], None], machines: Cluster | None) -> None:
        options, per_class, folder = self.options, self.options.per_class, self.project.images_folder
        at_once = options.limits.connections or DEFAULT_CONNECTIONS * (machines.machines if machines else 1)
        window, local = _WAITING_PER_CONNECTION * at_once, Worker(options, folder)
        work = on_cluster(machines, options, folder) if machines else local
        tasks: set[asyncio.Task[None]] = set()
        done: asyncio.Queue[asyncio.Task[None]] = asyncio.Queue()
        committed_at = time.monotonic()

        async def fetch_one(job: Job) -> None:
            outcome = await work(job)
            self.finished.append(outcome)
            advance(1)

        async def wait_for_one(*, commit: bool = False) -> None:
            nonlocal committed_at
            if tasks:
                tasks.remove(task := await done.get())
                task.result()
            if commit or time.monotonic() - committed_at > _SECONDS_PER_COMMIT:
                self.commit()
                committed_at = time.monotonic()

        try:
            for entry, quota in self._untried():
                # Near a class's number, this URL is only needed if one under way fails.
                while per_class and self.under_way[quota] and self.have[quota] + self.under_way[quota] >= per_class:
                    await wait_for_one(commit=True)
                if per_class and self.have[quota] >= per_class:
                    continue
                while len(tasks) >= window:
                    await wait_for_one()
                self.waiting[entry.url or ""] = quota
                self.under_way[quota] += 1
                tasks.add(task := asyncio.create_task(fetch_one(self._job(entry, quota))))
                task.add_done_callback(done.put_nowait)
            while tasks:
                await wait_for_one()
        finally:
            for task in tasks:
                task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)
            await local.close()
            self.commit()


def fetch(project: Project, url_list: Path | str, options: FetchOptions | None = None) -> AddReport:
    """Download the URLs that have no outcome yet. Running it again resumes."""
    before, job = project.classes, _Fetch(project, Path(url_list), options or FetchOptions())
    with progress("Fetching", None) as advance, project.images_lock().read_lock():
        run_coroutine(job.run(advance, cluster.get()))
    job.report.skipped = +job.report.skipped
    if job.report.skipped[PRIVATE]:
        log.warning("Some URLs lead into a private network. Add --allow-private if you trust the list.")
    return job.report.finish(project, before)
