"""What a tape's flags say of each row, whatever convention they follow."""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from rollstore.episode import ALIVE, Bools, Ints, Values
from rollstore.errors import SourceError
from rollstore.logs.arrays import all_in_row, any_in_row
from rollstore.logs.findings import Findings
from rollstore.logs.layouts.helpers.tape import Tape
from rollstore.logs.vocabulary import (
    ALL_AGENTS,
    DAC_MASKS,
    END_FLAGS,
    SIGNALS,
    STEP_TYPE,
    plain,
)
from rollstore.recipe import Recipe

# The values of dm_env's `step_type` on an episode's first and last rows.
_FIRST_STEP = 0
_LAST_STEP = 2
# The key that a log of named agents gains beside ALIVE when they are stacked: the steps after which
# the episode goes on even if all the agents that act have ended.
GOES_ON = "episode goes on"


@dataclass(frozen=True)
class Flags:
    """What a tape's flags mean. Each array has one value per row, unless a shape is given."""

    recorded: bool  # Whether the log has end flags at all.
    terminated: Bools
    truncated: Bools
    done: Bools  # The episode ended, and the log does not say why.
    edges: Bools  # The last row of an episode, by the layout or by start flags.
    fakes: Bools | None  # (rows, agents)
    alive: Bools | None  # (rows, agents)
    agent_done: Bools | None  # (rows, agents)
    agents: int | None  # None unless the log is multi-agent.
    mask: Values | None  # DAC's mask: 1 goes on, 0 terminates, -1 is absorbing.
    doubt: str | None  # A warning, if the agents' flags can be read in two ways.

    @property
    def ended(self) -> Bools:
        return self.terminated | self.truncated | self.done


def read_flags(tape: Tape, recipe: Recipe) -> Flags:
    """The flags of a tape, with those of several agents combined into the episode's."""
    agents = _count_agents(tape, recipe)
    signals = {}
    for role in SIGNALS:
        # A group of flags has one for each agent, by name. RLlib adds one that speaks for all.
        arrays = tape.arrays(role)
        keys = [key for key in arrays if key.endswith(ALL_AGENTS)] or list(arrays)
        if keys:
            signals[role] = np.hstack([_as_bools(key, arrays[key][:], agents) for key in keys])
    mask = _dac_mask(tape)
    if mask is not None:
        signals["done"] = (mask == 0)[:, None] | signals.get("done", False)
    terminated, truncated, done = _causes(signals, tape.rows)

    edges = _edges(tape, signals)
    agent_done = terminated | truncated | done
    fakes = signals.get("fakes")
    acting = tape.steps[ALIVE][:] if GOES_ON in tape.steps else None
    absent = fakes if acting is None or acting.all() else ~acting
    held, doubt = _held(agent_done, edges, recipe) if absent is None else (None, None)
    if held is not None:
        terminated, truncated, done = (
            np.take_along_axis(np.broadcast_to(flag, held.shape), held, axis=0) & (held >= 0)
            for flag in (terminated, truncated, done)
        )

    # An episode ends when no agent goes on. One that finished earlier may only be marked absent.
    over = terminated | truncated | done
    ended = all_in_row(over if absent is None else over | absent) & any_in_row(over)
    alive = None
    if agents is not None and fakes is not None:
        alive = ~np.broadcast_to(fakes, (tape.rows, agents))
    if acting is not None:
        alive = acting.copy() if alive is None else alive & acting
        if over.shape[1] > 1:
            ended &= ~tape.steps[GOES_ON][:]
            # An agent whose flag stays set has left, though the log still has rows for it.
            alive[1:] &= ~(over[1:] & over[:-1]) | (ended | edges)[:-1, None]
    timed_out = ended & any_in_row(truncated)
    own_end = ended & (all_in_row(terminated) | (any_in_row(terminated) & ~timed_out))

    recorded = not signals.keys().isdisjoint(END_FLAGS)
    per_agent = agents is not None and recorded and agent_done.shape[1] == agents
    return Flags(
        recorded=recorded,
        terminated=own_end,
        truncated=timed_out,
        done=ended & ~own_end & ~timed_out,
        edges=edges,
        fakes=fakes,
        alive=alive,
        agent_done=agent_done if per_agent else None,
        agents=agents,
        mask=mask,
        doubt=doubt,
    )


def flagged_ends(tape: Tape, recipe: Recipe) -> Ints:
    """The row after each episode's last, going by the flags and the layout's own ends."""
    flags = read_flags(tape, recipe)
    return np.flatnonzero(flags.ended | flags.edges) + 1


def _edges(tape: Tape, signals: dict[str, Bools]) -> Bools:
    edges = _step_type_edges(tape)
    if tape.ends is not None:
        edges[tape.ends[tape.ends > 0] - 1] = True
    if "first" in signals:
        edges[:-1] |= all_in_row(signals["first"])[1:]
        edges[-1] = True
    if "last" in signals:
        edges |= all_in_row(signals["last"])
    return edges


def _held(done: Bools, edges: Bools, recipe: Recipe) -> tuple[Ints | None, str | None]:
    """For flags that each agent sets only once: the row whose flag holds for each row and agent.

    That row is -1 while the agent goes on. Flags that stay set by themselves give None. The text is
    a warning, for flags that could also mark the deaths of agents who come back.
    """
    choice = recipe.read.agent_flags
    if done.shape[1] == 1 or choice == "held":
        return None, None
    held, current = np.full(done.shape, -1), np.full(done.shape[1], -1)
    lapses = returns = differs = False
    events = np.flatnonzero(done.any(axis=1) | edges)
    for row, stop in pairwise([*events.tolist(), len(done)]):
        returns |= bool((done[row] & (current >= 0) & ~done[row - 1]).any())
        current = np.where(done[row], row, current)
        held[row] = current
        over = bool((current >= 0).all())
        lapses |= over and not done[row].all()
        differs |= over and not done[row].all() and not edges[row]
        if over or edges[row]:
            current[:] = -1
        held[row + 1 : stop] = current
    # If no row has every flag, then nothing but the agents' own ends can end an episode.
    proven = not returns and not (differs and (done.all(axis=1).any() or edges.any()))
    if choice == "once" or not lapses or proven:
        return held if lapses else None, None
    return None, (
        "Its agents' flags do not stay set, and episodes were ended only where all are set. If "
        'each agent flags just the step at which it ends, set read.agent_flags = "once" in a '
        'recipe. If agents come back, set read.agent_flags = "held".'
    )


def _causes(signals: dict[str, Bools], rows: int) -> tuple[Bools, Bools, Bools]:
    """Terminated, truncated, and done with no known cause, each for every agent."""
    none = np.zeros((rows, 1), bool)
    done = signals.get("done", none) | ~signals.get("not_done", ~none)
    terminated, truncated = signals.get("terminated"), signals.get("truncated")
    if "episode_terminal" in signals:  # d3rlpy. Its `terminals` can be set on other rows too.
        ended = signals["episode_terminal"]
        if not signals.keys() & {"terminal", "terminated", "done"}:
            return none, none, ended
        own = ended & (signals.get("terminal", done) if terminated is None else terminated)
        return own, ended & ~own, none
    if "terminal" in signals:
        # Alone, `terminals` is often set at time limits too. Beside another flag it is exact.
        if terminated is None and signals.keys() & {"truncated", "done", "not_done", "last"}:
            terminated = signals["terminal"]
            done = done | signals.get("last", none)  # RLDS's `is_last` is set at every end.
        else:
            done = done | signals["terminal"]
    if truncated is not None:
        own = none if terminated is None else terminated
        return own | (done & ~truncated), truncated, none
    if terminated is not None:
        return terminated, done & ~terminated, none
    return none, none, done


def _count_agents(tape: Tape, recipe: Recipe) -> int | None:
    """The number of agents, or None unless names, the recipe or a `fakes` mask show any."""
    if GOES_ON in tape.steps:
        return tape.steps[ALIVE].shape[1]
    shapes = [array.shape for array in tape.arrays("observation", "action").values()]
    if recipe.read.multi_agent:
        if not shapes or len(shapes[0]) < 2:
            raise SourceError("Its arrays have no axis for agents. Remove read.multi_agent.")
        return shapes[0][1]
    fakes = tape.steps.get(tape.roles.key.get("fakes", ""))
    if fakes is None or fakes.ndim < 2 or recipe.read.multi_agent is False:
        return None
    one_agent = fakes.ndim > 2 or any(len(shape) > 2 and shape[1] == 1 for shape in shapes)
    return fakes.shape[1] if fakes.shape[1] > 1 or one_agent else None


def _as_bools(key: str, values: Values, agents: int | None) -> Bools:
    """A flag as (rows, agents), or as (rows, 1) if it is the same for all."""
    if values.shape[1:] not in ((), (1,), (1, 1), (agents,), (agents, 1)):
        raise SourceError(
            f"'{key}' has the shape {values.shape}, and a flag has one value a step. If its second "
            "axis counts agents, set read.multi_agent = true in a recipe. If it counts "
            'environments, set read.layout = "vector".'
        )
    flags: Bools = values != 0
    if values.dtype != bool:
        odd = values[flags & (values != 1)]
        if odd.size:
            raise SourceError(
                f"'{key}' should be a flag of 0 and 1, and holds {odd[0]}. "
                "Correct it, or drop the key in a recipe if it is no flag."
            )
    return flags.reshape(len(flags), -1)


def _step_type_edges(tape: Tape) -> Bools:
    """The last row of each episode, by dm_env's `step_type`. No row if the log lacks that."""
    for key, array in tape.steps.items():
        if plain(key) == STEP_TYPE and array.shape[1:] in ((), (1,)):
            kinds = array[:].reshape(-1)
            return np.asarray((kinds == _LAST_STEP) | np.append(kinds[1:] == _FIRST_STEP, False))
    return np.zeros(tape.rows, bool)


def _dac_mask(tape: Tape) -> Values | None:
    """DAC's mask, if any. A `mask` can mean anything: only -1 among 0 and 1 shows that it is."""
    for key, array in tape.steps.items():
        if plain(key) in DAC_MASKS and array.shape[1:] in ((), (1,)):
            mask = array[:].reshape(-1)
            if mask.dtype.kind in "if" and (mask == -1).any() and np.isin(mask, (-1, 0, 1)).all():
                return mask
    return None


def warn_of_unnamed_flag(tape: Tape, recipe: Recipe, findings: Findings) -> None:
    """Warn if a log has no end flag by name, and a boolean is set on just each last row."""
    is_settled = any(getattr(recipe.roles, role) is not None for role in ("done", "terminated"))
    if is_settled or tape.ends is None or len(tape.ends) < 2 or tape.roles.keys_of(*SIGNALS):
        return
    for key, array in tape.steps.items():
        may_be_flag = array.dtype == bool and array.ndim == 1 and key not in tape.roles.role
        if may_be_flag and np.array_equal(np.flatnonzero(array[:]) + 1, tape.ends):
            findings.doubt(
                f"'{key}' is set on the last row of each episode. If it is their end flag, set "
                f'roles.done = "{key}" in a recipe; if not, roles.done = false.'
            )
