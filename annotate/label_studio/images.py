"""Letting a Label Studio server show our images: in place where it can read them, and uploaded where not."""

import json
from collections.abc import Sequence
from pathlib import Path
from urllib.parse import quote

from annotate.label_studio.client import Refused
from annotate.label_studio.remote import Remote
from datatools.executor import batches

_FILES_PER_UPLOAD = 25


def local_prefix(remote: Remote, example: Path) -> str | None:
    """What goes before a stored image's name in its address, if the server can read our folder."""
    client, folder = remote.client, remote.project.images_folder
    try:
        storages = client.call("GET", "/api/storages/localfiles/", params={"project": remote.id})
        if not any(storage["path"].rstrip("/\\") == str(folder) for storage in storages):
            storage = {
                "project": remote.id,
                "path": str(folder),
                "title": "Skyloop images (never sync this)",
                "regex_filter": "^$",
            }
            client.call("POST", "/api/storages/localfiles/", json=storage)
    except Refused:
        return None
    # Addresses start at the server's document root, which it does not tell.
    for depth in range(1, len(folder.parts)):
        prefix = "/".join(folder.parts[-depth:])
        if client.get_if_there("/data/local-files/", d=f"{prefix}/{example.parent.name}/{example.name}") is not None:
            return f"/data/local-files/?d={quote(prefix)}/"
    return None


def image_urls(remote: Remote, paths: Sequence[Path], prefix: str | None) -> list[str]:
    if prefix is not None:
        return [f"{prefix}{path.parent.name}/{path.name}" for path in paths]
    urls = {}
    for batch in batches(dict.fromkeys(paths), _FILES_PER_UPLOAD):
        files = {path.name: (path.name, path.read_bytes()) for path in batch}
        answer = remote.client.call(
            "POST",
            f"/api/projects/{remote.id}/import",
            repeatable=True,
            params={"commit_to_project": "false"},
            files=files,
        )
        for upload in remote.client.call(
            "GET",
            f"/api/projects/{remote.id}/file-uploads",
            params={"ids": json.dumps(answer["file_upload_ids"])},
        ):
            stored = upload["file"].rpartition("/")[2]
            urls[stored.partition("-")[2]] = f"/data/upload/{remote.id}/{stored}"
    return [urls[path.name] for path in paths]
