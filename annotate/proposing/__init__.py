"""Boxes from nothing but a class name, a phrase or motion."""
