"""What the values of some rows say of whether they are real steps.

A row is never dropped, shifted or joined on a guess. The rules that do such things all ask here
whether rows look like filler, and whether real steps could look so by chance.
"""

from collections.abc import Callable, Iterable
from math import prod

import numpy as np

from rollstore.episode import CORE_ROLES, Bools, Ints, Values
from rollstore.logs.arrays import Array, all_in_row, flat_rows, is_text, row_bytes, slabs
from rollstore.logs.compare import rows_differ
from rollstore.logs.layouts.helpers.tape import Tape
from rollstore.logs.vocabulary import DISCOUNT, MASKS, SIGNALS, VAGUE_MASKS, plain

# Takes some rows and the row before each, and says which pass.
Test = Callable[[Values, Values], Bools]

WILD = 0.005  # What would come about by chance this seldom counts as proof.
LONGEST_REST = 10  # Even in a grid, an agent seldom changes no field at all for this long.
_SAMPLE_ROWS = 1000
_SAMPLE_BYTES = 4 << 20
_WIDEST_DISCRETE_STATE = 16  # A state of so few whole numbers can well come again by chance.
# Writers go on counting or marking in these while they fill the other fields.
_COUNTING_ROLES = (*SIGNALS, "time", "episode_id", "env_id")
_MARKING_NAMES = (*MASKS, *VAGUE_MASKS, DISCOUNT)


def is_zero(values: Values, before: Values | None = None) -> Bools:
    """The rows that hold only 0, only NaN or no text."""
    if is_text(values):
        return all_in_row(values == "")
    return all_in_row(values == 0) | all_in_row(np.isnan(values))


def is_blank(values: Values, before: Values | None = None) -> Bools:
    """The rows that hold only one of the values that writers pad with: 0, NaN or -1."""
    return is_zero(values) if is_text(values) else is_zero(values) | all_in_row(values == -1)


def is_repeat(values: Values, before: Values) -> Bools:
    return ~rows_differ(values, before)


def is_filler(values: Values, before: Values) -> Bools:
    return is_blank(values) | is_repeat(values, before)


def passing(arrays: Iterable[Array], rows: Bools, test: Test) -> Bools:
    """Those of these rows that pass the test in every array.

    The smallest array is read first, so that large ones such as images are seldom read at all.
    """
    rows = rows.copy()
    for array in sorted(arrays, key=row_bytes):
        for span in slabs(array):
            if len(own := span.start + np.flatnonzero(rows[span])):
                start = max(own[0] - 1, 0)
                values = array[start : own[-1] + 1]
                rows[own] = test(values[own - start], values[np.maximum(own - start - 1, 0)])
    return rows


def outcomes(tape: Tape, *roles: str) -> list[Array]:
    """The arrays with these roles and their twins, as they stand once each row's step is taken.

    With T+1 observations, the first row of padding still begins in a real state.
    """
    keys = tape.arrays(*roles)
    twins = (twin for twin, key in tape.roles.twins.items() if key in keys and twin in tape.steps)
    return [tape.later.get(key, tape.steps[key]) for key in (*keys, *twins)]


def other_fields(tape: Tape) -> list[Array]:
    """The arrays that hold data besides the observation, the action and the reward."""
    role, skipped = tape.roles.role, (*CORE_ROLES, *_COUNTING_ROLES)
    return [
        tape.later.get(key, array)
        for key, array in tape.steps.items()
        if role.get(tape.roles.twins.get(key, key)) not in skipped
        and plain(key) not in _MARKING_NAMES
    ]


def chance_of_zeros(arrays: Iterable[Array], count: int, others: Bools) -> float:
    """How likely `count` rows are to be zero in these arrays, going by the `others`."""
    others = others & (np.cumsum(others) <= _SAMPLE_ROWS)
    zeros = passing(arrays, others, is_zero).sum()
    return float(((zeros + 1) / (others.sum() + 1)) ** count)


def sample(arrays: Iterable[Array], rows: Bools) -> list[Values]:
    """The first few of these rows of each array of numbers."""
    arrays = [array for array in arrays if not is_text(array)]
    reach = max(min(_SAMPLE_ROWS, _SAMPLE_BYTES // max(sum(map(row_bytes, arrays)), 1)), 2)
    start = int(rows.argmax())
    span = slice(start, start + reach)
    return [flat_rows(array[span][rows[span]]) for array in arrays]


def has_few_states(states: list[Values]) -> bool:
    """Whether a `sample` of observations is from a world in which a state can well come again."""
    return all(is_one_hot(values) or is_grid(values) for values in states)


def is_one_hot(values: Values) -> bool:
    ones = values == 1
    return values.shape[1] > 1 and bool((ones | (values == 0)).all() and (ones.sum(1) <= 1).all())


def is_grid(values: Values) -> bool:
    """Whether states are a few whole numbers, or few enough to be seen again and again."""
    if prod(values.shape[1:]) <= _WIDEST_DISCRETE_STATE and (values == np.round(values.real)).all():
        return True
    arrivals = values[np.append(True, rows_differ(values[1:], values[:-1]))]
    return 2 * len({row.tobytes() for row in arrivals}) <= len(arrivals)


def runs(rows: Bools) -> tuple[Ints, Ints]:
    """Where each run of True starts and stops."""
    changes = np.flatnonzero(np.diff(rows, prepend=False, append=False))
    return changes[0::2], changes[1::2]


def marking(rows: Ints, size: int) -> Bools:
    """`size` rows, of which these are True."""
    marked = np.zeros(size, bool)
    marked[rows] = True
    return marked


def following(rows: Bools) -> Bools:
    """The row after each of these rows."""
    return np.append(False, rows[:-1])


def preceding(rows: Bools) -> Bools:
    """The row before each of these rows."""
    return np.append(rows[1:], False)


def stretching(seeds: Bools, rows: Bools) -> Bools:
    """The `rows` that one of the seeds among them reaches, going forwards without a gap."""
    numbers = np.arange(len(rows))
    seed = np.maximum.accumulate(np.where(seeds & rows, numbers, -1))
    return np.asarray(seed > np.maximum.accumulate(np.where(rows, -1, numbers)))


def stretching_back(seeds: Bools, rows: Bools) -> Bools:
    return stretching(seeds[::-1], rows[::-1])[::-1]
