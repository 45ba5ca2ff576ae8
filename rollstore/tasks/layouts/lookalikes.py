"""Logs that have the keys of a layout read here, but whose rows mean something else.

Reading one of them as plain steps would give wrong episodes without a sign of trouble, so each is
refused. A recipe that names the layout overrides the doubt.
"""

from collections.abc import Mapping, Sequence

from rollstore.errors import SourceError
from rollstore.recipe import Recipe
from rollstore.tasks.arrays import ARRAYS, Array
from rollstore.tasks.layouts.columns import Column
from rollstore.tasks.layouts.roles import SIGNALS, Roles, plain

Columns = Mapping[str, Column]

_WRITE_POINTERS = {"pos", "ptr", "pointer", "position", "idx", "nextidx", "top", "cursor", "index"}
_CAPACITIES = {"full", "size", "maxsize", "capacity", "buffersize"}
_VALIDITY_MASKS = {"filled", "valid", "valids"}


def refuse_flat_lookalikes(columns: Columns, roles: Roles, recipe: Recipe) -> None:
    if recipe.read.layout == "auto":
        _refuse_ring(columns)
        _refuse_shifted_rows(columns, roles, "flat")
        if "fakes" not in roles.key and not recipe.read.multi_agent:
            _refuse_second_axis(columns, roles)


def refuse_list_lookalikes(episodes: Sequence[Columns], roles: Roles, recipe: Recipe) -> None:
    _refuse_padding(episodes, roles)
    if recipe.read.layout == "auto":
        _refuse_shifted_rows(episodes[0], roles, "episodes")
        _refuse_single_steps(episodes, roles)


def _refuse_ring(columns: Columns) -> None:
    numbers = {plain(key): key for key, column in columns.items() if isinstance(column, int)}
    for name, key in numbers.items():
        if name == "ptr" or (name in _WRITE_POINTERS and _CAPACITIES & numbers.keys()):
            raise SourceError(
                f"'{key}' is a write pointer, so this is a ring buffer, whose rows may be "
                "unwritten or out of order. Save its filled rows, oldest first. If they are so "
                'already, set read.layout = "flat" in a recipe.'
            )


def _refuse_shifted_rows(columns: Columns, roles: Roles, layout: str) -> None:
    """Dreamer, DrQ and RLDS give every field T+1 rows, with a dummy action in one of them."""
    names = set(map(plain, columns))
    observation, action = _first(columns, roles, "observation"), _first(columns, roles, "action")
    if action is None or (observation is not None and len(observation) != len(action)):
        return
    if "islast" in names or ({"discount", "isfirst"} & names and not action[:1].any()):
        raise SourceError(
            "It seems to have a row for every observation, and so a dummy action in each episode, "
            "as Dreamer, DrQ and RLDS write. Save it without the dummy actions and rewards. If "
            f'each action follows the observation in its row, set read.layout = "{layout}" in a '
            "recipe."
        )


def _refuse_second_axis(columns: Columns, roles: Roles) -> None:
    """A reward or a flag is one number a step, so an axis beyond the first needs explaining."""
    observation, action = _first(columns, roles, "observation"), _first(columns, roles, "action")
    lead = observation if observation is not None else action
    if lead is None or lead.ndim < 2:
        return
    witnesses = [_first(columns, roles, role) for role in ("reward", *SIGNALS)]
    unwitnessed = "reward" not in roles.key and not {"ends", "splits"} & roles.key.keys()
    if unwitnessed and lead is observation and action is not None and lead.ndim > 2:
        # Three-channel images beside three-number actions share their second axis by chance.
        witnesses.append(action if lead.ndim == 3 or action.ndim > 2 else None)
    for array in witnesses:
        width = array.shape[1] if array is not None and array.ndim > 1 else 0
        if width > 1 and lead.shape[1] in (width, width + 1):
            raise SourceError(
                f"Its arrays have shapes such as {lead.shape}, whose first two axes could be steps "
                "and agents, episodes and steps, or steps and environments. In a recipe, set "
                'read.multi_agent = true for the first or read.layout = "episodes" for the '
                "second. For the third, save each environment's steps apart. If each row is one "
                'step of one agent, set read.layout = "flat".'
            )


def _refuse_padding(episodes: Sequence[Columns], roles: Roles) -> None:
    for key in episodes[0]:
        marks = plain(key) in _VALIDITY_MASKS or plain(key) in ("length", "lengths")
        if marks and any(_shows_padding(e.get(key), _first(e, roles, "action")) for e in episodes):
            raise SourceError(
                f"'{key}' shows that its episodes are padded, and padding is not data. "
                "Save each episode cut to its length."
            )


def _shows_padding(column: Column | None, action: Array | None) -> bool:
    if isinstance(column, ARRAYS):
        return len(column) > 0 and column.dtype != object and not column[:][-1].any()
    return isinstance(column, int | float) and action is not None and column < len(action)


def _refuse_single_steps(episodes: Sequence[Columns], roles: Roles) -> None:
    """One step with a vector observation looks like an episode of scalar observations."""
    observations = [_first(episode, roles, "observation") for episode in episodes]
    observation, reward = observations[0], _first(episodes[0], roles, "reward")
    vectors = (
        observation is not None
        and observation.ndim == 1
        and all(other is not None and other.shape == observation.shape for other in observations)
        and (
            observation.dtype.kind == "f" if reward is None else len(reward) < len(observation) - 1
        )
    )
    actions = [episode.get(key) for episode in episodes for key in roles.keys_of("action")]
    if vectors or (actions and all(isinstance(action, int | float) for action in actions)):
        raise SourceError(
            "Its list seems to hold single steps, not episodes. Stack the steps into one array "
            'for each key. If they are episodes, set read.layout = "episodes" in a recipe.'
        )


def _first(columns: Columns, roles: Roles, role: str) -> Array | None:
    found = (columns.get(key) for key in roles.keys_of(role))
    return next((column for column in found if isinstance(column, ARRAYS)), None)
