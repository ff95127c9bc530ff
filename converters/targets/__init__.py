"""Training sets: LMDB, HDF5 and grid targets."""
