"""`watch`: live boxes on a file, camera or stream, in a browser page."""
