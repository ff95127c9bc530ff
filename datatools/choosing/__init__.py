"""Choosing the frames of a video that show something new."""
