"""Getting videos, photos, datasets and downloads into a project."""
