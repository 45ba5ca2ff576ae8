"""The keys that fields and per-episode values get in an export."""

import re
from collections.abc import Iterable, Mapping

from rollstore.episode import CORE_ROLES, FLAGS, NEXT, under
from rollstore.exporting.column import ExportColumn
from rollstore.exporting.contents import ExportContents
from rollstore.logs.vocabulary import SIGNALS, TIERS, is_name_of, plain, twin_stem

_UNSAFE = re.compile(r"[/\\\x00-\x1f]")
_LONGEST = 200  # In bytes. A key may become a file's name.


class Keys:
    """Gives out dotted keys that any format can hold, each once, and warns of those it changes."""

    def __init__(self, warnings: list[str], taken: Iterable[str] = ()) -> None:
        self._warnings, self._taken = warnings, set(taken)

    def claim(self, name: str, wanted: str, *, misleading: bool = False, group: str = "") -> str:
        """Reserve a key for the field `name`: `wanted` if that is safe and free, or one like it.

        `misleading` says that readers would take `wanted` for a role that the field does not have.
        """
        short = wanted.encode()[:_LONGEST].decode(errors="ignore")
        key = ".".join(_UNSAFE.sub("_", piece) or "_" for piece in short.split("."))
        why = "the format cannot hold that name"
        if misleading:
            key, why = f"logged_{key}", "a reader would take that name for something else"
        while any(under(key, other) or under(other, key) for other in self._taken):
            key, why = f"logged_{key}", "that name is taken"
        self._taken.add(key)
        if key != wanted:
            self._warnings.append(f"Wrote '{name}' as '{group}{key}', because {why}.")
        return key


def names_a_role(name: str) -> bool:
    return any(is_name_of(role, plain(name.partition(".")[0])) for role in TIERS)


def flat_columns(
    contents: ExportContents, renames: Mapping[str, str], reserved: Iterable[str] = ()
) -> dict[str, ExportColumn]:
    """Every field, and `next_<key>` for those with finals. `renames` has the format's own keys."""
    keys = Keys(contents.warnings, reserved)
    # A success flag named `dones` would end episodes, and a second `obs` compete with the first.
    roles = [*CORE_ROLES, *SIGNALS, "episode_id"]
    role_names = {name for role in roles for name in TIERS[role][0]}
    own = (*CORE_ROLES, *FLAGS)
    columns = {}
    for name in sorted(contents.fields, key=lambda n: (n.partition(".")[0] not in own, len(n), n)):
        head, dot, rest = name.partition(".")
        stem = head.removeprefix(NEXT)
        wanted = head.removesuffix(stem) + renames.get(stem, stem) + dot + rest
        misleading = stem not in own and not role_names.isdisjoint([plain(head), twin_stem(head)])
        key = keys.claim(name, wanted, misleading=misleading)
        columns[key] = contents.column(name)
        if name in contents.finals:
            columns[keys.claim(NEXT + name, NEXT + key)] = contents.following(name)
    return columns
