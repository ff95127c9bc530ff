"""Embeddings: a vector for each crop, such that like objects lie near each other."""
