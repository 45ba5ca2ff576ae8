"""Per-episode values, which become `meta.*` columns of the catalog."""

from collections.abc import Mapping
from math import prod
from typing import Any

from rollstore.logs.arrays import ARRAYS
from rollstore.logs.findings import Findings
from rollstore.logs.layouts.helpers.columns import LogValue, is_camera, wanted_values
from rollstore.logs.tree import Opaque, Tree
from rollstore.recipe import Recipe

# The catalog is read whole when a store is opened, so it takes no images or long arrays.
LARGEST_META = 4096


def fits_catalog(key: str, value: LogValue, findings: Findings, skip_axes: int = 0) -> bool:
    """Whether a value can go in the catalog. If not, the findings say why it was left out.

    The first `skip_axes` axes count episodes, and so do not add to its size.
    """
    if isinstance(value, Opaque):
        findings.left_out(key, f"it holds {value.what}")
    elif is_camera(value):
        findings.left_out(key, "it is a camera, and has neither a frame for each step nor times")
    elif isinstance(value, ARRAYS) and value.dtype.kind == "c":
        findings.left_out(key, "it is not per step, and the catalog holds no complex numbers")
    elif isinstance(value, ARRAYS) and prod(value.shape[skip_axes:]) > LARGEST_META:
        findings.left_out(key, f"it is not per step, and has over {LARGEST_META} values")
    else:
        return True
    return False


def as_python(value: LogValue) -> Any:
    return value[:].tolist() if isinstance(value, ARRAYS) else value


def shared_meta(node: Mapping[Any, Tree], recipe: Recipe, findings: Findings) -> dict[str, Any]:
    """The numbers and text that stand beside the episodes, and so apply to each of them."""
    constants = {}
    for key, value in wanted_values(node, recipe, findings).items():
        if isinstance(value, ARRAYS):
            findings.left_out(key, "it is an array outside the episodes")
        elif fits_catalog(key, value, findings):
            constants[key] = value
    return constants
