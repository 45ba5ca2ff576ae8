"""Per-episode values, which become `meta.*` columns of the catalog."""

from collections.abc import Mapping
from math import prod
from typing import Any

from rollstore.logs.arrays import ARRAYS
from rollstore.logs.findings import Findings
from rollstore.logs.layouts.helpers.columns import LogValue, wanted_columns
from rollstore.logs.tree import Opaque, Tree
from rollstore.recipe import Recipe

# The catalog is read whole when a store is opened, so it takes no images or long arrays.
LARGEST_META = 4096


def fits_catalog(key: str, column: LogValue, findings: Findings, skip_axes: int = 0) -> bool:
    if isinstance(column, Opaque):
        findings.left_out(key, f"it holds {column.what}")
    elif isinstance(column, ARRAYS) and column.dtype.kind == "c":
        findings.left_out(key, "it is not per step, and the catalog holds no complex numbers")
    elif isinstance(column, ARRAYS) and prod(column.shape[skip_axes:]) > LARGEST_META:
        findings.left_out(key, f"it is not per step, and has over {LARGEST_META} values")
    else:
        return True
    return False


def as_python(column: LogValue) -> Any:
    return column[:].tolist() if isinstance(column, ARRAYS) else column


def shared_meta(node: Mapping[Any, Tree], recipe: Recipe, findings: Findings) -> dict[str, Any]:
    """The numbers and text that stand beside the episodes, and so apply to each of them."""
    constants = {}
    for key, column in wanted_columns(node, recipe, findings).items():
        if isinstance(column, ARRAYS):
            findings.left_out(key, "it is an array outside the episodes")
        elif fits_catalog(key, column, findings):
            constants[key] = column
    return constants
