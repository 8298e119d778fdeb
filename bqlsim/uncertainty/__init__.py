"""Parameter values that vary between replicates or scenarios."""
