"""Scores and error types. Nothing here imports torch."""
