"""A list of single steps, each a dict or a tuple."""

from rollstore.errors import SourceError
from rollstore.logs.arrays import ARRAYS, all_in_row
from rollstore.logs.compare import rows_differ
from rollstore.logs.findings import Findings
from rollstore.logs.layouts import flat
from rollstore.logs.layouts.helpers.columns import LogValue, by_key, flatten, unbox
from rollstore.logs.layouts.helpers.roles import Roles, names_steps, roles_of
from rollstore.logs.layouts.helpers.tape import Tape, first_array, twin_arrays
from rollstore.logs.tree import Tree
from rollstore.logs.vocabulary import END_FLAGS
from rollstore.recipe import Recipe

NODE = (list, tuple)
_SAMPLE = 200  # The first elements are enough to tell steps from episodes.
_MOST_ENVIRONMENTS = 32  # An element with more rows than this is taken for an episode.


def recognises(node: Tree, recipe: Recipe) -> str | None:
    """Why the elements are single steps, judged by their shapes, or None if they are not.

    One step with a vector observation can look just like an episode of scalar observations.
    """
    elements = [e for e in map(unbox, node[:_SAMPLE]) if isinstance(e, dict)]
    sample = [flatten(e) for e in elements if names_steps(e, recipe)]
    if not sample:
        return None
    roles = roles_of(max(sample[:2], key=len), recipe)  # The first may be a reset, with no action.

    def shapes(*wanted: str) -> list[tuple[int, ...]]:
        """The different shapes that the first key with one of these roles has in the sample."""
        keys = roles.keys_of(*wanted)
        if not keys:
            return []
        return list({_shape(log[keys[0]]) for log in sample if keys[0] in log})

    observations, actions, rewards = map(shapes, ("observation", "action", "reward"))
    outcomes = rewards + shapes(*END_FLAGS)
    if any(shape not in ((), (1,), (1, 1)) for shape in outcomes):
        if len(observations) == len(actions) == 1 and _may_be_vector_steps(sample, roles):
            raise SourceError(
                "The elements of its list could be short episodes, or single steps of several "
                'environments or agents. In a recipe, set read.layout = "episodes", read.layout = '
                '"vector", or read.layout = "steps" with read.multi_agent = true.'
            )
        return None
    if actions == [()] or observations == [()]:
        return "each element has one action"
    if len(observations) > 1 or len(actions) > 1:
        return None
    [observation] = observations or actions
    [action] = actions or [observation]
    if not (observation and action and observation[0] - action[0] in (0, 1)):
        return "each element has one observation, whose size is not the action's"
    if len(observation) == 1 and rewards and action[0] > 1:
        return "each element has a vector of observations, and one reward"
    if len(observation) > 1 and (not rewards or observation[0] == 2 * action[0]):
        return None
    if len(observation) > 1 and observation[0] == 1 and outcomes:
        return "each element has one observation, in a batch of one"
    raise SourceError(
        "The elements of its list could be single steps or whole episodes. In a recipe, set "
        'read.layout = "steps" or read.layout = "episodes".'
    )


def read(node: Tree, recipe: Recipe, findings: Findings) -> list[Tape]:
    return flat.read(by_key(node), recipe, findings)


def _may_be_vector_steps(sample: list[dict[str, LogValue]], roles: Roles) -> bool:
    """Whether each element could be one step of several environments or agents.

    The sign is rows that do not follow on from each other. Without next observations, it is many
    elements with few rows each, whose flags mostly do not mark their last rows.
    """
    flags = [first_array(log, roles, role) for log in sample for role in END_FLAGS]
    ended = [all_in_row(array[:]) for array in flags if array is not None]
    observation = first_array(sample[0], roles, "observation")
    action = first_array(sample[0], roles, "action")
    if not ended or observation is None or action is None or roles.keys_of("fakes", "not_done"):
        return False
    twins = next(twin_arrays(sample[0], roles), None)
    if twins is not None:
        now, then = twins
        return len(now) > 1 and bool(rows_differ(then[:-1], now[1:]).all())
    few = len(observation) == len(action) <= min(_MOST_ENVIRONMENTS, len(sample) - 1)
    ended_at_last_row = [rows for rows in ended if rows[-1]]
    return few and len(ended_at_last_row) < len(sample) / 2


def _shape(value: LogValue) -> tuple[int, ...]:
    return value.shape if isinstance(value, ARRAYS) else ()
