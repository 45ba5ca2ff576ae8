"""The names that logs give to each role, and to other keys that show how to read a log.

Names are spelled as `plain` gives them, unless a comment says otherwise.
"""

import re
from functools import lru_cache

# A name after "|" is weak. It counts only when none before it is present, and when its values fit
# the role: beside `obs`, a `state` is just another field, and an `end` that is a time is no flag.
_NAMES = {
    "observation": "observation observations obs ob obss obses | state states s o"
    " | image images img imgs pixels rgb frames"
    " | currentstate currstate currentobs currentobservation",
    "action": "action actions act acts ac acs | a u | actiontaken chosenaction selectedaction",
    "reward": "reward rewards rew rews | r",
    # Flags, one per step.
    "terminated": "terminated terminateds termination terminations isterminated",
    "terminal": "terminal terminals isterminal isterminals | end ends",
    "truncated": "truncated truncateds truncation truncations timeout timeouts istruncated"
    " trunc truncs timedout istimeout",
    "done": "done dones isdone donesfloat | d | gameover episodedone",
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
    " trajectoryid | episode | episodenum episodenumber episodeno",
    "env_id": "envid envids envidx envindex envnum | env worker workerid actor actorid rank"
    " | agent agentid agentname",
    "time": "timestamp timestamps | time times timestep timesteps frameindex",
}
# For each role, its lists of names from the strongest to the weakest.
TIERS = {role: [tier.split() for tier in names.split("|")] for role, names in _NAMES.items()}
# The roles that say that an episode has ended, and all the roles that are flags.
END_FLAGS = ("terminated", "terminal", "truncated", "done", "not_done", "episode_terminal")
SIGNALS = (*END_FLAGS, "first", "last", "fakes")
# Masks of the real steps among padding. The vague ones often mean something else.
MASKS = ("filled", "maskpadding", "attentionmask")
VAGUE_MASKS = ("mask", "masks", "valid", "valids")
DAC_MASKS = ("mask", "masks")
AVAILABLE_ACTIONS = ("avactions", "availactions", "availableactions", "actionmask", "actionmasks")
ALL_AGENTS = ".__all__"  # How a key ends that speaks for all the agents of its group.
STEP_COUNTERS = ("step", "t", "timestep", "stepindex", "stepidx", "stepnum", "episodestep", "frame")
ENVIRONMENT_COUNTS = ("nenvs", "numenvs")

# Keys that show which program wrote a log, and so which of its rows are dummies.
DISCOUNT = "discount"  # dm_env's, as is the next.
STEP_TYPE = "steptype"
IS_FIRST = "isfirst"  # Dreamer's and RLDS's, as are the next two.
IS_LAST = "islast"
IS_TERMINAL = "isterminal"
STEP_ID = "stepid"  # DreamerV3's.
PYMARL_KEYS = {"actionsonehot", "availactions"}
WITH_THE_ACTION = ("logprob", "actionsonehot")  # These belong to the same step as the action.
# These three are spelled exactly as their writers spell them.
DRQ_KEYS = {"action", "reward", "discount"}
MINARI_FLAGS = {"terminations", "truncations"}
CLEANRL_KEYS = {"dones", "logprobs", "values"}

# Settings that the buffers of Stable-Baselines3 save.
RECORDS_TIMEOUTS = "handletimeouttermination"
SHARES_OBSERVATIONS = "optimizememoryusage"

_EPISODE_PREFIXES = ("ep", "demo", "traj", "rollout", "trial", "path")

_CLOCK = re.compile(r"stamp|(?<![a-z])(times?|ts?)(?![a-z])")
_DECORATION = re.compile(r"^(expert|demo|all)_|_(buf|buffer|memory|list|batch)$")
_TWIN = re.compile(r"_?(?:next|new)[_ -]?(.+)|(.+?)(?:[_ -]?(?:next|tp1|prime)|_)|(obs|s|o)2")
_NEXT = re.compile(r"^next|(?<![a-z])(next|new|tp1|prime)(?![a-z])")
_EARLIER = re.compile(r"(?:previous|prev|old)(.+)")
_NUMBERED = re.compile(r"(.*?[^\W\d_])(?:[_ .-]?(\d{1,9})|\[(\d{1,9})\])")
_COMPONENT = re.compile(r"[_ .-]?(features?|feat|dim|vec|vector)$", re.I)
_PREFIXED = re.compile(r"([a-z]{3,})[_ .-](.+)")
# A word and a name, unless the word makes it a sum, a mask or the value of another step.
_QUALIFIED = re.compile(r"(?!total|cum|sum|ep|prev|last|next|av|legal|num)([a-z]{3,})[_ -]([a-z]+)")
# A column with one of these words tells of an observation or an action, and is no part of it.
_ABOUT = re.compile(
    r"(?<![a-z])(mean|avg|std|var|min|max|(log_?)?prob[a-z]*|logits?|logp|mask|values?|entropy"
    r"|noise|loss|norm|count|id|name|space|dim|size|shape|time|(time)?stamps?|repeat)(?![a-z])"
)


@lru_cache(maxsize=4096)
def plain(name: str) -> str:
    """A key in lower case, without separators or decoration such as `_buf`."""
    return re.sub(r"[_ -]", "", _DECORATION.sub("", name.lower()))


def twin_stem(name: str) -> str | None:
    """The name that a twin such as `next_obs` holds the next values of. None for other keys."""
    match = _TWIN.fullmatch(_DECORATION.sub("", name.lower()))
    return plain(match[match.lastindex or 0]) if match else None


def is_earlier_twin(key: str, other: str) -> bool:
    """Whether a key is named as the value before another's, as `prev_obs` is for `obs`."""
    match = _EARLIER.fullmatch(plain(key))
    return bool(match and match[1] == plain(other))


@lru_cache(maxsize=4096)
def without_next(key: str) -> str | None:
    """A twin's letters and digits but for its `next`, wherever that stands. None for other keys."""
    rest, count = _NEXT.subn("", key.lower(), count=1)
    return re.sub(r"[\W_]", "", rest) if count else None


@lru_cache(maxsize=4096)
def numbered(key: str) -> tuple[str, int] | None:
    """The stem and the number of a key such as `obs_3`, `obs3` or `obs[3]`."""
    match = _NUMBERED.fullmatch(key)
    return (match[1], int(match[2] or match[3])) if match else None


def vector_name(stem: str) -> str:
    """What numbered columns are the parts of: `state` for those of the stem `state_feature`."""
    return _COMPONENT.sub("", stem)


def prefix_of(key: str) -> str | None:
    """The word that a column such as `action.x` or `obs_angle` may be a part of."""
    match = _PREFIXED.fullmatch(key.lower())
    if not match or without_next(key) or ("." not in key and _ABOUT.search(match[2])):
        return None
    return match[1]


def may_be_blank(key: str) -> bool:
    """Whether a key is surely one that has no value in the row of a final observation."""
    stem, _ = numbered(key) or (key, 0)
    return any(plain(stem) in TIERS[role][0] for role in ("action", "reward", *END_FLAGS))


def is_name_of(role: str, name: str) -> bool:
    return any(name in tier for tier in TIERS[role])


def may_have_role(role: str, key: str) -> bool:
    """Whether a key is a role's name after one more word, as `current_action` is."""
    match = _QUALIFIED.fullmatch(key.lower())
    return bool(match and match[2] in TIERS[role][0] and not _ABOUT.search(match[1]))


def is_time_stamp(key: str) -> bool:
    """Whether a key is surely a clock. A plain `time` may be a duration or a countdown."""
    return "stamp" in key.lower()


def is_clock(key: str) -> bool:
    """Whether a key could hold the times of a stream, as `cam_stamps` and `imu/t` do."""
    return bool(_CLOCK.search(key.lower()))


def may_be_returns(key: str) -> bool:
    """Whether a key could hold each episode's return, as `returns` and `ep_rets` do."""
    return "ret" in key.lower()


def names_episode(group: str) -> bool:
    """Whether a group is named as one episode, as `demo_3` is."""
    return group.lower().startswith(_EPISODE_PREFIXES)


def is_gym_timeout(key: str) -> bool:
    """Whether a key is Gym's mark of a time limit, which is only in the last step's info."""
    return key.endswith(("TimeLimit.truncated", "info.truncated", "infos.truncated"))
