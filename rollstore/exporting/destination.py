"""Where an export goes. It appears whole or not at all, and replaces only what it may."""

import os
import shutil
import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from rollstore.errors import StoreError, UsageError
from rollstore.storage.backends.local import fsync
from rollstore.storage.output_path import output_path


class Destination:
    def __init__(
        self,
        out: str | os.PathLike[str],
        store: str,
        overwrite: bool,
        format: str,
        is_dataset: Callable[[Path], bool],
    ) -> None:
        self.path, self._requested = output_path(out, store), os.path.expanduser(out)
        self._overwrite, self._format, self._is_dataset = overwrite, format, is_dataset

    @contextmanager
    def draft(self) -> Iterator[Path]:
        """A hidden path to write to, which takes the place of `path` if the block succeeds."""
        try:
            with ExitStack() as undo:
                self._check_free()
                for parent in reversed(self.path.parents):
                    if not parent.exists():
                        parent.mkdir(exist_ok=True)
                        undo.callback(_remove_if_empty, parent)
                hidden = Path(tempfile.mkdtemp(prefix=".rollstore-export-", dir=self.path.parent))
                undo.callback(self._clean_up, hidden)
                yield hidden / "new"
                _flush_all(hidden)
                self._check_free()  # Something may have appeared there meanwhile.
                if self.path.is_dir() or (self.path.exists() and (hidden / "new").is_dir()):
                    self.path.rename(hidden / "old")  # A rename replaces only a file by a file.
                (hidden / "new").replace(self.path)
                fsync(self.path.parent)
        except OSError as error:
            raise StoreError(
                f"Cannot write {self.path}: {os.strerror(error.errno) if error.errno else error}. "
                "Check the path, the free space and the permissions, then run again."
            ) from error

    def _check_free(self) -> None:
        if not self._overwrite and (os.path.lexists(self._requested) or self.path.exists()):
            raise UsageError(
                f"{self._requested} exists. Choose another path, or replace it with --overwrite "
                "(overwrite=True in Python)."
            )
        if self.path.is_dir():
            replaceable = not any(self.path.iterdir()) or self._is_dataset(self.path)
        else:
            replaceable = self.path.is_file() or not self.path.exists()
        if not replaceable:
            raise UsageError(
                f"{self._requested} is not just a dataset in the format '{self._format}', so it is "
                "never replaced. Choose another path, or remove it yourself."
            )

    def _clean_up(self, hidden: Path) -> None:
        if (hidden / "old").exists() and (hidden / "new").exists():  # Stopped between the renames.
            (hidden / "old").rename(self.path)
        shutil.rmtree(hidden, ignore_errors=True)


def _remove_if_empty(folder: Path) -> None:
    with suppress(OSError):
        folder.rmdir()


def _flush_all(folder: Path) -> None:
    """Flush every file and folder. Some file systems report a full disk only then."""
    for parent, _, names in os.walk(folder):
        for name in (*names, "."):
            fsync(Path(parent, name))
