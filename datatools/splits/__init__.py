"""Train, val and test: what must stay together, and where it goes."""
