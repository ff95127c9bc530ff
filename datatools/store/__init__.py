"""The project folder: its settings, its SQLite catalog and its images."""
