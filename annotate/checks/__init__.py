"""Finding likely faults in labels."""
