"""Naming objects after their nearest reference image."""
