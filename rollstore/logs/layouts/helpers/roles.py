"""Which key of a log plays which role, judged by its name unless the recipe says."""

from collections.abc import Iterable, Iterator, Mapping
from functools import lru_cache

import numpy as np

from rollstore.episode import CORE_ROLES, FLAGS, NEXT, under
from rollstore.errors import SourceError, listing, suggestion
from rollstore.logs.arrays import ARRAYS, is_text
from rollstore.logs.findings import Findings
from rollstore.logs.layouts.helpers.columns import LogValue, as_text
from rollstore.logs.layouts.helpers.joined_keys import (
    columns_of,
    joinable,
    joined_name,
    listed,
    parts_of,
)
from rollstore.logs.vocabulary import (
    END_FLAGS,
    SIGNALS,
    TIERS,
    is_earlier_twin,
    is_gym_timeout,
    is_name_of,
    may_have_role,
    numbered,
    plain,
    twin_stem,
)
from rollstore.recipe import Recipe, RoleSettings

# Names that rollstore gives. A log's own field of the same name is stored as `logged_<name>`.
_RESERVED = (*CORE_ROLES, *FLAGS)
_OUTCOMES = "next."  # LeRobot and TorchRL keep a step's reward and flags in this group.
_BESIDE = "meta."  # Diffusion Policy keeps its index in this one.
_SAMPLE = 4096  # This many rows are enough to tell whether an array is a flag.


class Roles:
    """The roles of some dotted keys. A role's key may be a group: `obs` of `obs.image`.

    `key` maps each role to its key or group, and `role` maps each key to its role. `twins` maps a
    key that holds a field's next values to the key of that field. `misfits` are pairs of a role
    and a key that is named like it, but whose values do not fit it.

    A layout is recognised before any keys are joined. Until then each part has the role.
    """

    def __init__(
        self, keys: tuple[str, ...], chosen: RoleSettings, misfits: frozenset[tuple[str, str]]
    ) -> None:
        parts = {role: parts_of(setting, keys) for role, setting in joinable(chosen).items()}
        named = named_keys(chosen) | {role: its[0] for role, its in parts.items() if its}
        for role, key in named.items():
            if not any(under(k, key) for k in keys):
                raise _no_such_key(role, key, getattr(chosen, role), keys)
        settled = {role for role, value in chosen if value is not None}
        if settled & {"terminated", "done", "not_done"}:
            settled |= {"terminal", "episode_terminal"}
        found = _find_all([key for key in keys if key not in named.values()], settled, misfits)
        self.key = {role: key for role, key in found.items() if key not in named.values()} | named
        self.role = {k: role for role, group in self.key.items() for k in keys if under(k, group)}
        self.role |= {key: role for role, its in parts.items() for key in its}
        self.twins = {k: twin for k in keys if (twin := self._twin(k, keys)) in keys}
        self.twins |= zip(
            parts.get("next_observation", ()), parts.get("observation", ()), strict=False
        )
        seen = self.key.get("observation", "")
        is_open = not settled & {"observation", "next_observation"} and not self.twins
        self._earlier = [head for head in _heads(keys) if is_open and is_earlier_twin(head, seen)]
        if chosen.next_observation is False:
            self.twins = {k: v for k, v in self.twins.items() if self.role.get(v) != "observation"}
        self._spare = [key for key in keys if key not in self.role and key not in self.twins]
        self._unfilled = {*CORE_ROLES, "next_observation"} - settled - self.key.keys()

    def name(self, key: str) -> str:
        """What a key is called in the store."""
        if key in self.twins:
            return NEXT + self.name(self.twins[key])
        role = self.role.get(key)
        if role in CORE_ROLES:
            return role + key.removeprefix(self.key[role])
        return f"logged_{key}" if key.partition(".")[0] in _RESERVED else key

    def keys_of(self, *roles: str) -> list[str]:
        """The keys that have these roles, in the order of the roles."""
        return [key for role in roles for key, its in self.role.items() if its == role]

    def note(self, findings: Findings) -> None:
        """Record the roles in the findings, for `inspect` to show."""
        observed = (t for t, key in self.twins.items() if self.role.get(key) == "observation")
        keys = dict(self.key)
        if (twin := next(observed, None)) is not None:
            keys.setdefault("next_observation", twin.partition(".")[0])
        for role, key in keys.items():
            findings.roles.setdefault(role, key)
            # A recipe need not name the others, which are found again in the same way.
            if role in (*CORE_ROLES, "next_observation") and key != "next":
                findings.decided(f"roles.{role}", key)
        for key in self._earlier:
            seen = self.key["observation"]
            findings.doubt(
                f"'{seen}' was taken for the observation before the action. If that is '{key}', "
                f'set roles.observation = "{key}" and roles.next_observation = "{seen}" in a '
                f'recipe; if not, roles.observation = "{seen}".'
            )
        if "observation" not in self.key:
            heads = _heads(self._spare)
            spare = f", or list several, of {listing(heads)}" if len(heads) > 1 else ""
            findings.warn(
                f"No key was taken for the observation. roles.observation can name one{spare}."
            )
        for role, key in self._candidates():
            findings.doubt(
                f"No key was taken for the {role.replace('_', ' ')}. If it is '{key}', set "
                f'roles.{role} = "{key}" in a recipe; if not, roles.{role} = false.'
            )

    def _candidates(self) -> Iterator[tuple[str, str]]:
        """Each role that no key has, with a key whose name suggests it without proving it."""
        for role in ("action", "reward"):
            likely = [key for key in self._spare if may_have_role(role, key)]
            if role in self._unfilled and len(likely) == 1:
                yield role, likely[0]
        seen = self.key.get("observation", "")
        following = [key for key in self._spare if key[:-1] == seen[:-1] and numbered(key)]
        is_pair = seen.endswith("0") and following == [f"{seen[:-1]}1"]
        if is_pair and "next_observation" in self._unfilled and not self.twins:
            yield "next_observation", following[0]

    def _twin(self, key: str, keys: tuple[str, ...]) -> str | None:
        """The key whose next values this key holds, going by its name. The log may lack it."""
        if self.role.get(key) == "next_observation":
            return self.key.get("observation", "") + key.removeprefix(self.key["next_observation"])
        head, dot, rest = key.partition(".")
        if key in self.role:
            return None
        if key.startswith(_OUTCOMES):
            return None if self.role.get(rest) in SIGNALS else rest
        if (stem := twin_stem(head)) is None:
            return None
        same = [h for h in _heads(keys) if h != head and plain(h).rstrip("s") == stem.rstrip("s")]
        akin = [self.key[r] for r in CORE_ROLES if r in self.key and is_name_of(r, stem)]
        base = next(iter(same + akin), None)
        if base is None or self.role.get(base) in SIGNALS:
            return None
        named = "next_observation" in self.key and base == self.key.get("observation")
        return None if named else base + dot + rest


def _no_such_key(role: str, key: str, setting: object, keys: tuple[str, ...]) -> SourceError:
    verb = "is"
    if isinstance(setting, tuple):
        verb, key = "lists", next(name for name in listed(setting) if not columns_of(name, keys))
    return SourceError(
        f"The recipe's roles.{role} {verb} '{key}', and there is no such key."
        f"{suggestion(key, keys)} The keys are {listing(keys)}."
    )


_cached = lru_cache(maxsize=64)(Roles)


def roles_of(log: Mapping[str, LogValue], recipe: Recipe) -> Roles:
    """The roles of a flattened log. Logs with the same keys share one cached result."""
    misfits = frozenset(
        (role, key)
        for key, value in log.items()
        for role, weak in _roles_named(plain(key))
        if not _fits(role, value, weak)
    )
    return _cached(tuple(log), recipe.roles, misfits)


def named_keys(chosen: RoleSettings) -> dict[str, str]:
    """The key that a recipe names for each role, spelled as `unnamed.give_names` spells it."""
    keys = {}
    for role, setting in chosen:
        if setting is None or setting is False:
            continue
        key = f"item_{setting}" if isinstance(setting, int) else joined_name(setting)
        keys[role] = f"array{key}" if key.startswith("[") else key
    return keys


def names_steps(keys: Iterable[object], recipe: Recipe) -> bool:
    """Whether these are the keys of a log. A lone `state` or `a` is too common to count."""
    return _names_steps(tuple(map(as_text, keys)), recipe.roles)


@lru_cache(maxsize=256)
def _names_steps(keys: tuple[str, ...], chosen: RoleSettings) -> bool:
    heads = _heads(keys)
    vectors = [name for setting in joinable(chosen).values() for name in listed(setting)]
    names = (*named_keys(chosen).values(), *vectors)
    named = {key.partition(".")[0].partition("[")[0] for key in names}
    if any(head.partition("[")[0] in named for head in heads):
        return True
    # Numbered keys whose stem the recipe names.
    if any(parts[0] in vectors for parts in map(numbered, keys) if parts):
        return True
    heads = [head for head in heads if plain(head) != "agent"]  # Checkpoints have one too.
    found = [pair for head in heads for pair in _roles_named(plain(head))]
    roles = {role for role, _ in found if role != "time"}
    strongly_named = {role for role, weak in found if not weak}
    leading = {"observation", "action"}
    return bool(leading & strongly_named) or (bool(leading & roles) and len(roles) > 1)


@lru_cache(maxsize=4096)
def _roles_named(name: str) -> list[tuple[str, bool]]:
    """The roles that a name may stand for, and whether it is a weak name of each."""
    return [(role, name not in tiers[0]) for role, tiers in TIERS.items() if is_name_of(role, name)]


def _fits(role: str, value: LogValue, weak: bool) -> bool:
    """Whether a value could play the role that its name suggests. A weak name needs more proof."""
    if isinstance(value, int | float | str):
        return (not weak and (role not in SIGNALS or value in (0, 1))) or role == "lengths"
    if not (weak and isinstance(value, ARRAYS) and role in (*SIGNALS, "ends")):
        return True
    binary = not is_text(value) and bool(np.isin(value[:_SAMPLE], (0, 1)).all())
    if role == "ends":
        return not binary and value.dtype.kind in "iu"
    return binary


def _heads(keys: Iterable[str]) -> list[str]:
    return list(dict.fromkeys(key.partition(".")[0] for key in keys))


def _find_all(
    keys: list[str], settled: set[str], misfits: frozenset[tuple[str, str]]
) -> dict[str, str]:
    """The key of each role that the recipe has not `settled`, found by its name."""

    def find(role: str, candidates: list[str]) -> str | None:
        fitting = [key for key in candidates if (role, key) not in misfits]
        return None if role in settled else _find(role, fitting)

    leaves = [key for key in keys if "." not in key]
    found = {role: find(role, _heads(keys) if role in CORE_ROLES else leaves) for role in TIERS}
    beside = [key for key in keys if key.startswith(_BESIDE) and key.count(".") == 1]
    found["ends"] = found["ends"] or find("ends", beside)
    outcomes = [key for key in keys if key.startswith(_OUTCOMES) and key.count(".") == 1]
    found["reward"] = find("reward", outcomes) or found["reward"]
    flags = {role: find(role, outcomes) for role in END_FLAGS}
    if any(flags.values()):
        found |= flags
    if "truncated" not in settled:
        found["truncated"] = found["truncated"] or next(filter(is_gym_timeout, keys), None)
    return {role: key for role, key in found.items() if key is not None}


def _find(role: str, keys: list[str]) -> str | None:
    for tier in TIERS[role]:
        matches = [key for key in keys if plain(key.rpartition(".")[2]) in tier]
        if len(matches) > 1 and role != "time":
            raise SourceError(
                f"{listing(matches)} could each be the {role}. Choose one with "
                f'roles.{recipe_role(role)} = "{matches[0]}" in a recipe.'
            )
        if matches:
            return matches[0]
    return None


def recipe_role(role: str) -> str:
    """The recipe's name for a role. Flags with no setting of their own are set as `done`."""
    return role if role in RoleSettings.model_fields else "done"
