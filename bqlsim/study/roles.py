"""Which column plays which part."""

from collections.abc import Mapping

from bqlsim.errors import InputError, suggestion
from bqlsim.study.table import Table

Roles = dict[str, str | None]

_NAMES = {
    **{
        role: (role.upper(),)
        for role in (
            *("id", "time", "dv", "amt", "evid", "mdv", "cmt", "rate", "ii", "addl", "ss"),
            *("lloq", "uloq", "dvid"),
        )
    },
    "flag": ("BLQ", "BQL", "CENS"),
}
_SYNONYMS = dict.fromkeys(("blq", "bql", "cens"), "flag")


def assign_roles(table: Table, columns: Mapping[str, str]) -> Roles:
    """`columns` maps roles to the study's own names. The others go by their usual names."""
    chosen = {}
    for given, name in columns.items():
        role = _SYNONYMS.get(given.lower(), given.lower())
        if role not in _NAMES:
            raise InputError(f"columns: unknown role {given!r}. {suggestion(given, _NAMES)}")
        chosen[role] = table.require(name, f"for {given}")
    roles: Roles = {}
    for role, names in _NAMES.items():
        found = (column for column in map(table.find, names) if column not in chosen.values())
        roles[role] = chosen.get(role) or next(filter(None, found), None)
    for role in ("id", "time"):
        if roles[role] is None:
            raise InputError(
                f"{table.source} has no {role.upper()} column. Name it with "
                f'columns={{"{role}": ...}}. {suggestion(role, table.frame.columns)}'
            )
    return roles
