"""Which samples a check counts, and in which groups."""
