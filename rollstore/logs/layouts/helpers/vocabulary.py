"""The names that logs give to each role."""

import re
from functools import lru_cache

# A name after "|" counts only when none before it is present, and when its values fit the role:
# beside `obs`, a `state` is just another field, and an `end` that is a time is no flag.
_NAMES = {
    "observation": "observation observations obs ob obss obses | state states s o"
    " | image images img imgs pixels rgb frames",
    "action": "action actions act acts ac acs | a u",
    "reward": "reward rewards rew rews | r",
    # Flags, one per step.
    "terminated": "terminated terminateds termination terminations isterminated",
    "terminal": "terminal terminals isterminal isterminals | end ends",
    "truncated": "truncated truncateds truncation truncations timeout timeouts istruncated"
    " trunc truncs timedout istimeout",
    "done": "done dones isdone donesfloat | d",
    "not_done": "notdone notdones nonterminal nonterminals",
    "episode_terminal": "episodeterminal episodeterminals",
    "first": "isfirst episodestart episodestarts | first firsts reset resets",
    "last": "islast | last lasts",
    "fakes": "fake fakes",
    # Indexes, with one entry per episode, and a column of episode ids.
    "ends": "episodeend episodeends | ends",
    "lengths": "trajlengths trajlens trajectorylengths episodelengths eplens eplengths pathlengths"
    " seqlens | lengths length lens",
    "indices": "indices",
    "episode_id": "episodeid episodeids episodeindex episodeidx epsid epid trajid trajids"
    " trajectoryid | episode",
    "time": "timestamp timestamps | time times timestep timesteps frameindex",
}
TIERS = {role: [tier.split() for tier in names.split("|")] for role, names in _NAMES.items()}
END_FLAGS = ("terminated", "terminal", "truncated", "done", "not_done", "episode_terminal")
SIGNALS = (*END_FLAGS, "first", "last", "fakes")
# Masks of the real steps among padding. The vague ones often mean something else.
MASKS = ("filled", "maskpadding", "attentionmask")
VAGUE_MASKS = ("mask", "masks", "valid", "valids")

_DECORATION = re.compile(r"^(expert|demo|all)_|_(buf|buffer|memory|list|batch)$")
_TWIN = re.compile(r"_?(?:next|new)[_ -]?(.+)|(.+?)(?:[_ -]?(?:next|tp1|prime)|_)|(obs|s|o)2")


@lru_cache(maxsize=4096)
def plain(name: str) -> str:
    """A key in lower case, without separators or decoration such as `_buf`."""
    return re.sub(r"[_ -]", "", _DECORATION.sub("", name.lower()))


def twin_stem(name: str) -> str | None:
    """What a key such as `next_obs` holds the next values of."""
    match = _TWIN.fullmatch(_DECORATION.sub("", name.lower()))
    return plain(match[match.lastindex or 0]) if match else None


def is_name_of(role: str, name: str) -> bool:
    return any(name in tier for tier in TIERS[role])


def is_gym_timeout(key: str) -> bool:
    """Gym's mark of a time limit, which it puts in the info of the last step only."""
    return key.endswith(("TimeLimit.truncated", "info.truncated", "infos.truncated"))
