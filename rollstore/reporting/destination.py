"""Where a report may go, and putting it there in one step."""

import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from rollstore.errors import UsageError
from rollstore.storage.backends import Location
from rollstore.storage.output_path import output_path

# How every report starts. Later releases recognise earlier reports by it, so it must never change.
OPENING = "<!DOCTYPE html>\n<!-- rollstore report -->\n"


def destination(out: Location, store: str) -> Path:
    path = output_path(out, store)
    with _writing(path):
        if os.fspath(out).endswith("/") or path.is_dir():
            raise UsageError(f"{path} is a folder. Name a file, such as {path / 'report.html'}.")
        _refuse_other_files(path)
    return path


def save(page: str, path: Path) -> None:
    draft = path.with_name(f".{uuid.uuid4().hex}.tmp")
    with _writing(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            with draft.open("xb") as file:
                file.write((OPENING + page).encode())
                file.flush()
                os.fsync(file.fileno())
            _refuse_other_files(path)  # One may have come while the page was drawn.
            draft.replace(path)
        finally:
            draft.unlink(missing_ok=True)


def _refuse_other_files(path: Path) -> None:
    if path.exists() and not _is_report(path):
        raise UsageError(
            f"{path} exists and is not a rollstore report. Remove it, or choose another name."
        )


def _is_report(path: Path) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return file.read(len(OPENING)) == OPENING.encode()


@contextmanager
def _writing(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise UsageError(
            f"The report cannot be written to {path}: {error.strerror}. Choose another place."
        ) from error
