"""`prelabel` and `track`: a machine proposes boxes, for a person to confirm."""
