"""`Source`: one raw log, as it was found."""

import os
from dataclasses import dataclass

from rollstore.summary import Status


@dataclass(frozen=True)
class Source:
    root: str
    path: str
    size: int = 0
    mtime_ns: int = 0
    is_folder: bool = False
    named: bool = False  # The user asked for this very file, so it cannot be a stray.
    verdict: tuple[Status, str] | None = None  # Set if it is not to be opened, with the reason.

    @property
    def location(self) -> str:
        return os.path.join(self.root, self.path)
