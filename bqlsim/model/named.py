"""The equations that the six model names stand for."""

_CHAINS = {"one_compartment": 0, "two_compartment": 1, "three_compartment": 2}
_PERIPHERALS = (("peripheral", "q", "v2"), ("peripheral2", "q2", "v3"))


def _equations(peripherals: int, oral: bool) -> str:
    flows = {
        name: f"({q} / v * central - {q} / {volume} * {name})"
        for name, q, volume in _PERIPHERALS[:peripherals]
    }
    central = " - ".join(["ka * depot" if oral else "0", "cl / v * central", *flows.values()])
    lines = ["d_dt[depot] = -ka * depot"] if oral else []
    lines += [f"d_dt[central] = {central}", *(f"d_dt[{n}] = {flow}" for n, flow in flows.items())]
    return "; ".join(lines)  # one line, so that errors point at the name


NAMED_MODELS = {
    name + suffix: _equations(peripherals, bool(suffix))
    for name, peripherals in _CHAINS.items()
    for suffix in ("", "_oral")
}
