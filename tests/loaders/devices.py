"""Counting what a GPU would be asked to do. The "meta" device stands in, and holds no values."""

from collections import Counter

import torch
from torch.utils import _pytree as pytree
from torch.utils._python_dispatch import TorchDispatchMode

aten = torch.ops.aten


class Traffic(TorchDispatchMode):
    """Counts uploads, kernels, and the calls that make the host wait for the device."""

    def __init__(self):
        super().__init__()
        self.counts, self.dtypes = Counter(uploads=0, kernels=0, waits=0), set()
        self.bytes_up = 0

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        given = [each for each in pytree.tree_leaves(args) if isinstance(each, torch.Tensor)]
        if function is aten._local_scalar_dense.default and args[0].is_meta:
            self.counts["waits"] += 1
            return True
        result = function(*args, **kwargs)
        if not (isinstance(result, torch.Tensor) and result.is_meta) or function.is_view:
            return result
        self.dtypes.add(result.dtype)
        if on_host := [each for each in given if each.is_cpu and each.ndim]:
            self.counts["uploads"] += 1
            self.counts["waits"] += not kwargs.get("non_blocking")
            self.bytes_up += sum(each.nbytes for each in on_host)
        elif function is not aten.empty.memory_format:
            self.counts["kernels"] += 1
        return result


class Stream:
    """As much of a CUDA stream as orders work. `after` holds the streams that it has waited for."""

    def __init__(self):
        self.after = []

    def wait_stream(self, other):
        self.after.append(other)
