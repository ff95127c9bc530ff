"""A project's counterpart on a Label Studio server, and our record of the tasks in it."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from typing import Any
from urllib.parse import urlencode

from filelock import FileLock

from annotate.label_studio.client import Client
from annotate.label_studio.server import Address, start_server
from converters.formats.label_studio_results import label_config
from datatools.store.classes import class_rows
from datatools.store.project import Project, id_list

MODEL_VERSION = "skyloop"


@dataclass(frozen=True)
class Remote:
    """`key` names this server's project in our catalog. `details` is the server's description of it."""

    project: Project
    client: Client
    key: str
    details: dict[str, Any]

    @property
    def id(self) -> int:
        return self.details["id"]

    def link(self, page: str = "data?labeling=1") -> str:
        """The address of one of the project's pages. On our own server it also logs the owner in."""
        address = self.client.address
        if address.login_key is None:
            return f"{address.url}/projects/{self.id}/{page}"
        return f"{address.url}/skyloop/enter?{urlencode({'key': address.login_key, 'next': f'{self.id}/{page}'})}"

    def task_count(self) -> int:
        return self.project.value("SELECT count(*) FROM tasks WHERE remote = ?", self.key)

    def reconcile(self) -> int:
        """Make our record of the tasks match the server's. Returns how many were deleted there."""
        there: dict[int, int] = {}
        strangers = 0
        for page in self.client.tasks(self.id, "id,data"):
            for task in page:
                sample_id = self.sample_of(task)
                strangers += sample_id is None or there.setdefault(sample_id, task["id"]) != task["id"]
        with self.project.transaction():
            query = "DELETE FROM tasks WHERE remote = ? AND task_id NOT IN (SELECT value FROM json_each(?))"
            deleted = self.project.db.execute(query, (self.key, id_list(there.values()))).rowcount
            self.project.db.executemany(
                "INSERT OR IGNORE INTO tasks (remote, sample_id, task_id, shown, base_id) SELECT ?, id, ?, "
                "'', truth_id FROM samples WHERE id = ?",
                [(self.key, task_id, sample_id) for sample_id, task_id in there.items()],
            )
            self.project.remember(f"{self.key} strangers", strangers)
        return deleted

    def reconcile_if_needed(self) -> int:
        """The server's task count gives away deleted tasks, and those of a push that was cut off."""
        expected = self.task_count() + self.project.recall(f"{self.key} strangers", 0)
        if self.details["task_number"] == expected and not self.project.recall(f"{self.key} pushing"):
            return 0
        deleted = self.reconcile()
        self.project.remember(f"{self.key} pushing", False)
        return deleted

    def sample_of(self, task: dict[str, Any]) -> int | None:
        """The task's sample. The image's hash must agree too, since copies of a project reuse ids."""
        data = task["data"]
        query = "SELECT s.id FROM samples s JOIN images i ON i.id = image_id WHERE s.id = ? AND substr(hash, 1, 12) = ?"
        return self.project.value(query, str(data.get("sample")), str(data.get("hash")))


def _find_or_create(project: Project, client: Client, server_key: str) -> dict[str, Any]:
    mark = f"Skyloop project {project.recall('project_id')}"
    known = project.recall(f"label_studio {server_key}")
    details = known and client.get_if_there(f"/api/projects/{known}/")
    if details and mark in (details.get("description") or ""):
        return details
    page = 1
    while listing := client.get_if_there("/api/projects/", page=page, page_size=100, include="id,description"):
        if found := next((entry for entry in listing["results"] if mark in (entry.get("description") or "")), None):
            break
        page += 1
    else:
        settings = {
            "title": f"Skyloop: {project.root.name}"[:50],
            "description": f"{mark}. Keep this line.",
            "label_config": label_config(project.classes),
        }
        found = client.call(
            "POST",
            "/api/projects/",
            json=settings | {"show_collab_predictions": True, "enable_empty_annotation": True},
        )
    project.remember(f"label_studio {server_key}", found["id"])
    return client.call("GET", f"/api/projects/{found['id']}/")


def update_classes(remote: Remote) -> None:
    """Offer new classes. Former ones stay on offer once used, since the server refuses to lose them."""
    offered = remote.details.get("parsed_label_config", {}).get("label", {}).get("labels", [])
    classes = remote.project.classes
    if not set(classes) <= set(offered):
        former = [name for _, name, _ in class_rows(remote.project) if name in offered and name not in classes]
        remote.client.call(
            "PATCH",
            f"/api/projects/{remote.id}/",
            json={"label_config": label_config([*classes, *dict.fromkeys(former)])},
        )


@contextmanager
def connect(project: Project, address: Address | None = None) -> Iterator[Remote]:
    """Reach the server, starting ours if need be. One sync runs at a time."""
    address = address or start_server(project)
    server_key = "own" if address.login_key else address.url
    with FileLock(project.private_folder("label-studio") / "sync.lock"), closing(Client(address)) as client:
        details = _find_or_create(project, client, server_key)
        # A project that was deleted and made again may get its old id, but never its old time of birth.
        yield Remote(project, client, f"{server_key} {details['id']} {details['created_at']}", details)
