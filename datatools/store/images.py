"""Image files, stored under their content hash. Workers write them; the catalog learns of them later."""

from dataclasses import dataclass
from pathlib import Path

from datatools.files import content_hash, write_atomically
from datatools.fingerprints import fingerprint
from datatools.images import Picture
from datatools.store.project import Project


@dataclass(frozen=True, slots=True)
class StoredImage:
    hash: str
    extension: str
    width: int
    height: int
    fingerprint: bytes


def image_path(images_folder: Path, image_hash: str, extension: str) -> Path:
    return images_folder / f"{image_hash[:2]}/{image_hash}.{extension}"


def store_picture(images_folder: Path, picture: Picture) -> StoredImage:
    image_hash = content_hash(picture.data)
    path = image_path(images_folder, image_hash, picture.extension)
    # The size check mends a file that a power cut left short.
    if not path.exists() or path.stat().st_size != len(picture.data):
        write_atomically(path, picture.data)
    return StoredImage(image_hash, picture.extension, picture.width, picture.height, fingerprint(picture.preview_grey))


def register_image(project: Project, image: StoredImage) -> int:
    """The image's id in the catalog."""
    image_id = project.value("SELECT id FROM images WHERE hash = ?", image.hash)
    if image_id is None:
        row = (image.hash, image.extension, image.width, image.height)
        image_id = project.insert("INSERT INTO images VALUES (NULL, ?, ?, ?, ?)", *row)
        project.db.execute("INSERT INTO fingerprints VALUES (?, ?)", (image_id, image.fingerprint))
    return image_id
