"""FiftyOne: its database, its dataset and its App."""
