"""Every call that only works with CUDA. The rest of the path to a GPU runs on any machine."""

from collections.abc import Sequence

import torch
from torch import Tensor


def free_bytes(device: torch.device) -> int:
    """How much a device can still hold, or 0 where that is not known."""
    return torch.cuda.mem_get_info(device)[0] if device.type == "cuda" else 0


def total_bytes(device: torch.device) -> int:
    return torch.cuda.mem_get_info(device)[1]


class CudaLink:
    """Copies on a stream of their own, so that they overlap the trainer's kernels."""

    def __init__(self, device: torch.device) -> None:
        self._device = device
        self._stream = torch.cuda.Stream(device)  # type: ignore[no-untyped-call]

    def allocate(self, size: int) -> Tensor:
        with torch.cuda.device(self._device):  # Or a new thread would open a context on GPU 0.
            return torch.empty(size, dtype=torch.uint8, device="cpu", pin_memory=True)

    def send(self, staged: Sequence[Tensor]) -> tuple[list[Tensor], torch.cuda.Event]:
        with torch.cuda.device(self._device), torch.cuda.stream(self._stream):
            tensors = [tensor.to(self._device, non_blocking=True) for tensor in staged]
            return tensors, self._stream.record_event()

    def wait(self, event: torch.cuda.Event) -> None:
        event.synchronize()

    def receive(self, tensors: Sequence[Tensor], event: torch.cuda.Event) -> None:
        stream = torch.cuda.current_stream(self._device)
        stream.wait_event(event)
        for tensor in tensors:  # Or the side stream could reuse the memory too early.
            tensor.record_stream(stream)
