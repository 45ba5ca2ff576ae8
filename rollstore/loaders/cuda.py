"""Every call that only works with CUDA. The rest of the path to a GPU runs on any machine."""

from collections.abc import Callable, Iterable, Sequence

import torch
from torch import Tensor


def free_bytes(device: torch.device) -> int:
    """How much a device can still hold, or 0 where that is not known."""
    return torch.cuda.mem_get_info(device)[0] if device.type == "cuda" else 0


def total_bytes(device: torch.device) -> int:
    return torch.cuda.mem_get_info(device)[1]


def pinned(shape: Sequence[int], dtype: torch.dtype, device: torch.device) -> Tensor:
    """Memory that a GPU copies from by itself. torch reuses it only after such a copy has ended."""
    with torch.cuda.device(device):  # Or a new thread would open a context on GPU 0.
        return torch.empty(shape, dtype=dtype, device="cpu", pin_memory=True)


def current_stream(device: torch.device) -> torch.cuda.Stream | None:
    return torch.cuda.current_stream(device) if device.type == "cuda" else None


class StreamOrder:
    """Keeps the uses of some tensors in the order of their calls, whichever stream each is on."""

    def __init__(self, device: torch.device) -> None:
        self._device, self._last = device, current_stream(device)

    def before_using(self, tensors: Iterable[Tensor]) -> None:
        """Make the current stream wait for an event on the last one. The host does not wait."""
        stream = current_stream(self._device)
        if stream is None or self._last is None or stream == self._last:
            return
        stream.wait_stream(self._last)
        for tensor in tensors:  # Or their own stream could reuse the memory too early.
            tensor.record_stream(stream)
        self._last = stream


class CudaLink:
    """Copies on a stream of their own, so that they overlap the trainer's kernels."""

    def __init__(self, device: torch.device) -> None:
        self._device = device
        self._stream = torch.cuda.Stream(device)  # type: ignore[no-untyped-call]

    def send(self, staged: Sequence[Tensor]) -> Callable[[], list[Tensor]]:
        with torch.cuda.device(self._device), torch.cuda.stream(self._stream):
            tensors = [tensor.to(self._device, non_blocking=True) for tensor in staged]
            event = self._stream.record_event()

        def arrive() -> list[Tensor]:
            stream = torch.cuda.current_stream(self._device)
            stream.wait_event(event)
            for tensor in tensors:  # Or the side stream could reuse the memory too early.
                tensor.record_stream(stream)
            return tensors

        return arrive
