"""`(x - center) / scale` in one pass over a batch in host memory, with the same bits as torch's."""

from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.autograd.forward_ad import unpack_dual
from torch.overrides import has_torch_function_unary

from rollstore.loaders.compiling import compiled

# A row is too short for vector instructions, so rows are joined into about this many numbers.
_STRETCH = 512
_ALL_REAL = np.empty(0, bool)


def scaled_on_host(
    values: Tensor, center: Tensor, scale: Tensor, real: Tensor | None
) -> Tensor | None:
    """Scale the rows of `values`, and zero those that are not `real`. None if torch has to do it.

    It must wherever it is watching: to compile, to trace, or to take a gradient.
    """
    if torch.compiler.is_compiling() or torch.jit.is_tracing():  # type: ignore[attr-defined,no-untyped-call]
        return None
    if has_torch_function_unary(values) or unpack_dual(values).tangent is not None:  # type: ignore[no-untyped-call]
        return None
    if not (values.is_cpu and values.dtype is center.dtype is torch.float32):
        return None
    try:
        rows, centers = values.numpy(), center.numpy()
        mask = _ALL_REAL if real is None else real.numpy()
    except RuntimeError:  # It needs a gradient, or is inside `vmap`.
        return None
    steps = rows.shape[: rows.ndim - centers.ndim]
    if rows.shape != steps + centers.shape or (real is not None and mask.shape != steps):
        return None
    out = np.empty(rows.shape, np.float32)
    _scale(rows.ravel(), centers.ravel(), scale.numpy().ravel(), mask.ravel(), out.ravel())
    return torch.from_numpy(out)


@compiled
def _scale(values: Any, center: Any, scale: Any, real: Any, out: Any) -> None:
    width = len(center)
    stretch = width * max(_STRETCH // max(width, 1), 1)
    centers, scales = np.empty(stretch, np.float32), np.empty(stretch, np.float32)
    for first in range(0, stretch, max(width, 1)):
        for i in range(width):
            centers[first + i], scales[first + i] = center[i], scale[i]
    for first in range(0, len(values), max(stretch, 1)):
        source, target = values[first : first + stretch], out[first : first + stretch]
        for i in range(len(source)):
            target[i] = (source[i] - centers[i]) / scales[i]
    for row in range(0 if real.sum() == len(real) else len(real)):
        if not real[row]:
            out[row * width : (row + 1) * width] = 0
