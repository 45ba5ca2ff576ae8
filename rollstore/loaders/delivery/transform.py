"""A user's `transform`, and the seeded generator that it can ask for."""

import inspect
from collections.abc import Callable, Iterable
from typing import Any

import torch

from rollstore.errors import UsageError
from rollstore.loaders.batch import Batch
from rollstore.randomness import key_of

# A function of a batch, or of a batch and a `generator`.
Transform = Callable[..., Any]


class SeededTransform:
    """Calls a transform, with a generator if it requires one."""

    def __init__(self, function: Transform) -> None:
        self.function, self._takes_generator = function, _takes_generator(function)

    def __call__(self, batch: Batch, seed: int, place: Iterable[int]) -> Any:
        """`place` tells this batch from the others of a run, and decides its draws with `seed`."""
        if not self._takes_generator:
            return self.function(batch)
        generator = torch.Generator("cpu" if batch.mask.is_meta else batch.mask.device)
        generator.manual_seed(int(key_of(seed, "transform", *place)))
        return self.function(batch, generator=generator)


def _takes_generator(transform: Transform) -> bool:
    """Whether a transform requires a `generator`. Raises if it cannot be called at all.

    One that has a default for it keeps that default, which may be a generator of its own.
    """
    if not callable(transform):
        raise UsageError(f"transform must be a function of a batch, not {transform!r}.")
    function = transform.forward if isinstance(transform, torch.nn.Module) else transform
    try:
        parameter = inspect.signature(function).parameters.get("generator")
        # A decorator may supply arguments itself, so only its own signature can rule out a call.
        outermost = inspect.signature(function, follow_wrapped=False)
    except (TypeError, ValueError):  # Compiled functions have no signature.
        return False
    if parameter and parameter.default is parameter.empty and _accepts(outermost, generator=None):
        return True
    if not _accepts(outermost):
        raise UsageError(
            "transform must take (batch), or (batch, generator) with the second under that name. "
            f"It takes {outermost}."
        )
    return False


def _accepts(signature: inspect.Signature, **named: object) -> bool:
    """Whether a function can be called with a batch and these arguments."""
    try:
        signature.bind(None, **named)
    except TypeError:
        return False
    return True
