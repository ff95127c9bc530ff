"""Boxes, the project store, video and image reading, downloading, duplicates and splits."""
