"""The model language: from a file to expressions, and algebra on those."""
