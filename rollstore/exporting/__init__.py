"""Writing a store's episodes in the formats that other tools read.

A format is a module listed in `FORMATS`. `write(contents, path, out)` makes a file or a folder at
`path`, which will be renamed to `out`. `is_dataset(folder)` says whether a folder holds a dataset
of that format and nothing else.
"""

import os
from typing import Any

from rollstore.arguments import one_of
from rollstore.errors import UsageError
from rollstore.exporting import minari, npz, parquet, zarr2
from rollstore.exporting.contents import ExportContents
from rollstore.exporting.destination import Destination
from rollstore.progress import metering
from rollstore.storage.store import Store, as_store, selection_of

FORMATS = {"npz": npz, "zarr2": zarr2, "parquet": parquet, "minari": minari}


def export(
    store: Store | str | os.PathLike[str],
    out: str | os.PathLike[str],
    *,
    format: str,
    overwrite: bool = False,
) -> dict[str, Any]:
    """Write a store, or a selection of one, as "npz", "zarr2", "parquet" or "minari".

    Returns the `path`, `format`, `version`, `episodes` and `steps` that were written, and
    `warnings` on what the format cannot carry. If it fails, `out` is as it was.
    """
    module = FORMATS[one_of("format", format, list(FORMATS))]
    store = as_store(store)
    selection = selection_of(store)
    location = selection.snapshot.backend.location
    destination = Destination(out, location, overwrite, format, module.is_dataset)
    if not len(store):
        raise UsageError(
            f"This selection from {location} is empty, so there is nothing to export. "
            "`rollstore info` shows the size of each split."
        )
    with metering(lines=False), destination.draft() as path, selection.snapshot.lease():
        contents = ExportContents(selection)
        module.write(contents, path, destination.path)
    return {
        "path": str(destination.path),
        "format": format,
        "version": store.version,
        "episodes": len(store),
        "steps": store.num_steps,
        "warnings": contents.warnings,
    }
