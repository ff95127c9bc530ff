"""One module per file format, the grid codecs, and PyTorch datasets over exports."""
