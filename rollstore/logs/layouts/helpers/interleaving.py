"""Flat arrays in which the rows of several environments take turns, under a column of ids."""

import numpy as np

from rollstore.episode import Bools, Values
from rollstore.errors import SourceError
from rollstore.logs.arrays import ARRAYS, Spliced, all_in_row
from rollstore.logs.findings import Findings
from rollstore.logs.layouts.helpers.columns import LogValue
from rollstore.logs.layouts.helpers.evidence import runs
from rollstore.logs.layouts.helpers.roles import Roles
from rollstore.logs.layouts.helpers.tape import lead_array
from rollstore.logs.vocabulary import END_FLAGS, TIERS, plain
from rollstore.recipe import Recipe

FlatLog = dict[str, LogValue]
_AGENT_IDS = ("agent", "agentid", "agentidx", "agentindex", "agentname")


def by_environment(log: FlatLog, roles: Roles, recipe: Recipe, findings: Findings) -> list[FlatLog]:
    """A log for each environment, or the log as it is if no episode has rows of two."""
    key = roles.key.get("env_id", "")
    if not key and recipe.roles.env_id is None:  # A table may have a row for each agent's step.
        key = next((each for each in log if plain(each) in _AGENT_IDS), "")
    column, rows = log.get(key), len(lead_array(log, roles))
    named = recipe.roles.env_id is not None
    if not isinstance(column, ARRAYS) or column.shape not in ((rows,), (rows, 1)):
        if named and isinstance(column, ARRAYS):
            raise SourceError(f"'{key}' does not have one id for each step. Correct roles.env_id.")
        return [log]
    ids = column[:].reshape(-1)
    if not named and not ((ids[1:] != ids[:-1]) & ~_between_episodes(log, roles, rows)).any():
        return [log]
    if not named and plain(key) not in TIERS["env_id"][0]:
        owner = "agent" if plain(key) in _AGENT_IDS else "environment"
        findings.doubt(
            f"'{key}' changes within episodes. If it says which {owner} each row is from, set "
            f'roles.env_id = "{key}" in a recipe; if not, roles.env_id = false.'
        )
        return [log]
    uneven = [k for k, v in log.items() if isinstance(v, ARRAYS) and len(v) != rows]
    if odd := [k for k in uneven if k in roles.role]:
        raise SourceError(
            f"Its rows are from several environments, going by '{key}', and '{odd[0]}' does not "
            "have a row for each of them. Drop it, or set roles.env_id = false in a recipe."
        )
    for other in uneven:
        findings.left_out(other, "it does not have a row for each step")
    findings.decided("roles.env_id", key, "the rows of its environments take turns")
    even = {k: v for k, v in log.items() if k not in uneven}
    return [_rows_of(even, ids == each) for each in dict.fromkeys(ids.tolist())]


def _between_episodes(log: FlatLog, roles: Roles, rows: int) -> Bools:
    """For each row but the last, whether the log may begin a new episode after it."""

    def column(key: str) -> Values:
        value = log[key]
        return value[:] if isinstance(value, ARRAYS) and len(value) == rows else np.zeros(rows)

    # An index of rows cannot describe episodes that take turns.
    between = np.full(rows - 1, bool(roles.keys_of("ends", "lengths", "indices")))
    for key in roles.keys_of(*END_FLAGS, "last"):
        between |= all_in_row(column(key) != (roles.role[key] == "not_done"))[:-1]
    for key in roles.keys_of("first"):
        between |= all_in_row(column(key) != 0)[1:]
    for key in roles.keys_of("episode_id"):
        ids = column(key).reshape(rows, -1)[:, 0]
        changes = ids[1:] != ids[:-1]
        if changes.sum() < len(set(ids.tolist())):  # No id comes back.
            between |= changes
    return between


def _rows_of(log: FlatLog, rows: Bools) -> FlatLog:
    starts, stops = runs(rows)
    return {
        key: Spliced(value, starts, stops - starts) if isinstance(value, ARRAYS) else value
        for key, value in log.items()
    }
