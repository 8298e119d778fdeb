"""From a stream of count chunks to ranges and verdicts. Needs neither a model nor Numba."""
