"""Downloading the images of URL lists."""
