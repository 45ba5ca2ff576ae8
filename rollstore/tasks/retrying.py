"""Trying again after an I/O error that may pass. Bad data is never read twice."""

import time
from collections.abc import Callable
from typing import TypeVar

from rollstore.errors import is_transient

Result = TypeVar("Result")

# The pauses between tries, in seconds.
SOURCE_PAUSES = [0.2, 1.0]
TASK_PAUSES = [1.0, 10.0, 60.0]


def retried(read: Callable[[], Result]) -> Result:
    """For one source. If it keeps failing it is refused for now, and the others go on."""
    for pause in SOURCE_PAUSES:
        try:
            return read()
        except OSError as error:
            if not is_transient(error):
                raise
            time.sleep(pause)
    return read()
