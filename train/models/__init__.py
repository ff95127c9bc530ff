"""Networks, each with its loss."""
