"""Workflows that join the other packages, and the command line."""

import annotate  # noqa: F401  (it refuses clearly when a user's train.py hides our package)
