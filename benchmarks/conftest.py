"""Prints the figures that the benchmarks report, after pytest-benchmark's own table."""

import pytest

_figures = []


@pytest.fixture
def report(request):
    """Records a measured figure and whether it meets its target."""

    def record(what, value, at_least=None, at_most=None):
        target = f"at least {at_least}" if at_least else f"at most {at_most}" if at_most else ""
        missed = (at_least and value < at_least) or (at_most and value > at_most)
        _figures.append(f"{what:<72}{value:>10.4g}  {target}{'  MISSED' if missed else ''}")

    return record


def pytest_terminal_summary(terminalreporter):
    terminalreporter.section("figures")
    for line in _figures:
        terminalreporter.write_line(line)
