"""Which key of a log plays which role, judged by its name unless the recipe says."""

import re
from collections.abc import Iterable
from functools import lru_cache

from rollstore.episode import CORE_ROLES, NEXT, under
from rollstore.errors import SourceError, listing, suggestion
from rollstore.recipe import Recipe

# Names are compared in lower case, without separators. A name after "|" counts only when none
# before it is present: beside `obs`, a `state` is just another field.
_NAMES = {
    "observation": "observation observations obs ob obss obses | state states s o",
    "action": "action actions act acts ac acs | a u",
    "reward": "reward rewards rew rews | r",
    # Flags, one per step.
    "terminated": "terminated terminateds termination terminations",
    "terminal": "terminal terminals isterminal isterminals",
    "truncated": "truncated truncateds truncation truncations timeout timeouts istruncated",
    "done": "done dones isdone",
    "not_done": "notdone notdones",
    "episode_terminal": "episodeterminal episodeterminals",
    "first": "isfirst episodestart episodestarts | first firsts reset resets",
    "last": "last lasts",
    "fakes": "fake fakes",
    # Indexes, one entry per episode, and a column of episode ids.
    "ends": "episodeend episodeends",
    "lengths": "trajlengths trajlens trajectorylengths episodelengths eplens eplengths pathlengths"
    " | lengths",
    "splits": "indices",
    "episode_id": "episodeid episodeids episodeindex episodeidx epsid epid trajid trajids"
    " trajectoryid | episode",
}
_TIERS = {role: [tier.split() for tier in names.split("|")] for role, names in _NAMES.items()}
END_FLAGS = ("terminated", "terminal", "truncated", "done", "not_done", "episode_terminal")
SIGNALS = (*END_FLAGS, "first", "last", "fakes")

_TWIN = re.compile(r"(?:next|new)[_ -]?(.+)|(.+?)(?:[_ -]?(?:next|tp1|prime)|_)|(obs|s|o)2", re.I)
_GYM_TIMEOUT = "TimeLimit.truncated"
# Names that rollstore gives. A log's own field of the same name is stored as `logged_<name>`.
_RESERVED = (*CORE_ROLES, "terminated", "truncated")


def plain(name: str) -> str:
    return re.sub(r"[_ -]", "", name).lower()


class Roles:
    """The roles of some dotted keys. A role's key may be a group: `obs` of `obs.image`."""

    def __init__(self, keys: tuple[str, ...], recipe: Recipe) -> None:
        named = {role: key for role, key in recipe.roles if key is not None}
        for role, key in named.items():
            if not any(under(k, key) for k in keys):
                raise SourceError(
                    f"The recipe's roles.{role} is '{key}', and there is no such key."
                    f"{suggestion(key, keys)} The keys are {listing(keys)}."
                )
        heads = [h for h in _heads(keys) if h not in named.values()]
        leaves = [head for head in heads if head in keys]
        found = {
            role: _find(role, heads if role in CORE_ROLES else leaves, named) for role in _NAMES
        }
        found["truncated"] = found["truncated"] or next(filter(is_gym_timeout, keys), None)
        self.key: dict[str, str] = {
            role: key for role, key in {**found, **named}.items() if key is not None
        }
        self.role = {k: role for role, group in self.key.items() for k in keys if under(k, group)}
        # The key that holds a field's next values -> the key of that field.
        self.twins = {k: twin for k in keys if (twin := self._twin(k, keys)) in keys}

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

    def _twin(self, key: str, keys: tuple[str, ...]) -> str | None:
        if self.role.get(key) == "next_observation":
            return self.key.get("observation", "") + key.removeprefix(self.key["next_observation"])
        head, dot, rest = key.partition(".")
        if key in self.role or not (match := _TWIN.fullmatch(head)):
            return None
        stem = plain(match[match.lastindex or 0])
        same = [h for h in _heads(keys) if plain(h).removesuffix("s") == stem.removesuffix("s")]
        akin = [self.key[r] for r in CORE_ROLES if r in self.key and _is_name_of(r, stem)]
        base = next(iter(same + akin), None)
        if base is None or self.role.get(base) in SIGNALS:
            return None
        named = "next_observation" in self.key and base == self.key.get("observation")
        return None if named else base + dot + rest


@lru_cache(maxsize=64)
def roles_of(keys: tuple[str, ...], recipe: Recipe) -> Roles:
    return Roles(keys, recipe)


def is_gym_timeout(key: str) -> bool:
    """Gym's mark of a time limit, which it puts in the info of the last step only."""
    return key.endswith(_GYM_TIMEOUT)


def names_steps(keys: Iterable[object], recipe: Recipe) -> bool:
    """Whether these are the keys of a log. A lone `state` or `a` is too common to count."""
    heads = _heads(key.decode("latin1") if isinstance(key, bytes) else str(key) for key in keys)
    if any(key.partition(".")[0] in heads for _, key in recipe.roles if key is not None):
        return True
    names = set(map(plain, heads))
    present = {role for role, tiers in _TIERS.items() if any(names.intersection(t) for t in tiers)}
    plainly = any(names.intersection(_TIERS[role][0]) for role in ("observation", "action"))
    return plainly or (len(present) > 1 and not present.isdisjoint({"observation", "action"}))


def _heads(keys: Iterable[str]) -> list[str]:
    return list(dict.fromkeys(key.partition(".")[0] for key in keys))


def _is_name_of(role: str, name: str) -> bool:
    return any(name in tier for tier in _TIERS[role])


def _find(role: str, heads: list[str], named: dict[str, str]) -> str | None:
    for tier in [] if role in named else _TIERS[role]:
        matches = [head for head in heads if plain(head) in tier]
        if len(matches) > 1:
            settable = role in type(Recipe().roles).model_fields
            remedy = f'roles.{role} = "{matches[0]}" in a recipe' if settable else "renaming one"
            raise SourceError(f"{listing(matches)} could each be the {role}. Choose by {remedy}.")
        if matches:
            return matches[0]
    return None
