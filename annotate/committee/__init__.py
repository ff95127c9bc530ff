"""A committee of small networks that may abstain, at a bounded error rate."""
