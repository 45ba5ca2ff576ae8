"""Actions relative to the current state, and the way back to absolute ones."""

from collections.abc import Iterable, Sequence
from dataclasses import KW_ONLY, dataclass
from functools import partial

import numpy as np
import torch
from torch import Tensor

from rollstore.arguments import whole_number
from rollstore.episode import Bools, Field, Ints, Values
from rollstore.errors import UsageError, listing
from rollstore.loaders.fields.offsets import Offsets
from rollstore.loaders.fields.output import Available, Derived, Output
from rollstore.loaders.fields.reward_sums import computed_dtype
from rollstore.loaders.fields.span import MaskedValues, Span
from rollstore.loaders.gather.pending_batch import Deferred
from rollstore.loaders.tensors import dtype_on, torch_dtype


@dataclass(frozen=True)
class RelativeAction(Derived):
    """`relative_action`: a chunk of actions, each minus the state at the segment's current step.

    Give the same object to a `Normalizer`, which then measures these differences.

    Args:
        chunk: How many actions, from the current step on. Or a list of offsets, as a loader's.
        state: The field to subtract.
        entries: For each entry of the action, the entry of the state to subtract, or None to
            subtract nothing. By default, the entry with the same number.
        absolute: Entries of the action that stay as they are, such as a gripper's. -1 is the last.
        current: The current step, counted from the segment's start. Where that is padding, the
            state of the nearest real step is used.
        action: The field to subtract from.
    """

    chunk: int | Sequence[int]
    state: str
    _: KW_ONLY
    entries: Sequence[int | None] | None = None
    absolute: Sequence[int] = ()
    current: int = 0
    action: str = "action"
    name: str = "relative_action"

    def __post_init__(self) -> None:
        super().__post_init__()
        whole_number("current", self.current, 0)
        # Lists become tuples, so that this can be a key of a normaliser's `fields`.
        keep = partial(object.__setattr__, self)
        if isinstance(self.chunk, Iterable):
            keep("chunk", _integers("chunk", self.chunk))
        if not self.chunk or not isinstance(self.chunk, tuple):
            whole_number("chunk", self.chunk, 1)
        keep("absolute", _integers("absolute", self.absolute))
        if self.entries is not None:
            keep("entries", _integers("entries", self.entries, gaps=True))

    @property
    def offsets(self) -> Ints:
        """The steps of the chunk, counted from the segment's start."""
        if isinstance(self.chunk, Sequence):
            return np.array(self.chunk)
        return np.arange(self.current, self.current + self.chunk)

    def undo(self, actions: Tensor, state: Tensor) -> Tensor:
        """Absolute actions from relative ones. Neither argument may be normalised or padded.

        `actions` is (..., chunk, width) or (..., width). `state` is the current one, (..., width).
        """
        actions = torch.as_tensor(actions)
        state = torch.as_tensor(state, device=actions.device)
        if not (0 < state.ndim <= actions.ndim) or any(
            size not in (1, wanted)
            for size, wanted in zip(state.shape[:-1], actions.shape, strict=False)
        ):
            raise UsageError(
                f"A state of shape {tuple(state.shape)} does not fit actions of shape "
                f"{tuple(actions.shape)}. Give only the current step's state for each chunk."
            )
        entries, relative = self._pairs(actions.shape[-1], state.shape[-1])
        added = torch.where(state.new_tensor(relative, dtype=torch.bool), state[..., entries], 0)
        return actions + added[(..., *[None] * (actions.ndim - state.ndim), slice(None))]

    def subtract(self, actions: Values, states: Values) -> Values:
        """Each action relative to the state in its row, as a loader works it out."""
        entries, relative = self._pairs(actions.shape[-1], states.shape[-1])
        return _subtract_arrays(actions, states, entries, relative)

    def outputs(self, available: Available, seed: int) -> list[Output]:
        [widest], _ = (_vector(available, name).shape for name in (self.action, self.state))
        if self.entries is not None and len(self.entries) != widest:
            raise UsageError(
                f"'{self.action}' has {widest} entries, and entries lists {len(self.entries)}. "
                "List one for each, with None for those that stay absolute."
            )
        if outside := [each for each in self.absolute if not -widest <= each < widest]:
            raise UsageError(
                f"absolute names entry {outside[0]}, and '{self.action}' has only {widest}. "
                "Count them from 0."
            )
        for fields in (source.fields for source in available.sources):
            if self.action in fields and self.state not in fields:
                raise UsageError(
                    f"A store has '{self.action}' but no '{self.state}' to subtract from it. Leave "
                    "that store out, or give its state this name with fields.rename in a recipe."
                )
            if self.action in fields:
                self._pairs(*fields[self.action].shape, *fields[self.state].shape)
        inputs = self.action, self.state
        return [Output(self.name, self._read, inputs=inputs, offsets=Offsets(self.offsets))]

    def _read(self, span: Span) -> MaskedValues:
        action, state = (span.segments.source.fields[name] for name in (self.action, self.state))
        entries, relative = self._pairs(*action.shape, *state.shape)
        actions, states = span.stored(self.action).values, span.nearest(self.state, [self.current])
        if not span.segments.edge:  # Nothing is subtracted from padding, so it stays zero.
            relative = relative & span.mask[..., None]
        if isinstance(actions, Deferred) or isinstance(states, Deferred):
            make = partial(_subtract_tensors, action, state)
            return MaskedValues(Deferred(make, (actions, states, entries, relative)), span.mask)
        return MaskedValues(_subtract_arrays(actions, states, entries, relative), span.mask)

    def _pairs(self, width: int, state_width: int) -> tuple[Ints, Bools]:
        """For each entry of an action this wide, its entry of the state, and whether it has one.

        A robot that is narrower than others of its loader takes the settings that it has room for.
        """
        listed = range(width) if self.entries is None else self.entries[:width]
        if len(listed) < width:
            raise UsageError(
                f"The actions have {width} entries, and entries lists {len(listed)}. Cut off any "
                "padding first."
            )
        chosen = [
            None if number in self.absolute or number - width in self.absolute else entry
            for number, entry in enumerate(listed)
        ]
        for number, entry in enumerate(chosen):
            if entry is not None and not -state_width <= entry < state_width:
                raise UsageError(
                    f"Entry {number} of '{self.action}' is to be relative to entry {entry} of "
                    f"'{self.state}', which has only {state_width}. List it in absolute, or pair "
                    "the entries with entries=[...]."
                )
        relative = np.array([entry is not None for entry in chosen])
        return np.array([entry or 0 for entry in chosen]) % state_width, relative


def _subtract_arrays(actions: Values, states: Values, entries: Ints, relative: Bools) -> Values:
    exact = np.result_type(actions, states, np.float32)
    difference = actions.astype(exact) - np.where(relative, states[..., entries].astype(exact), 0)
    return np.asarray(difference, computed_dtype(Field.of(actions)), order="C")


def _subtract_tensors(
    action: Field, state: Field, actions: Tensor, states: Tensor, entries: Tensor, relative: Tensor
) -> Tensor:
    """The same on the device, with the same result."""
    device = actions.device
    exact = dtype_on(device, torch_dtype(np.result_type(action.dtype, state.dtype, np.float32)))
    difference = actions.to(exact) - torch.where(relative, states.to(exact)[..., entries], 0)
    return difference.to(dtype_on(device, torch_dtype(computed_dtype(action))))


def _vector(available: Available, name: str) -> Field:
    if (found := available.expand(name)) != [name]:
        raise UsageError(f"'{name}' is a group. Give RelativeAction one of {listing(found)}.")
    field = available.numeric[name]
    if len(field.shape) != 1 or field.numpy_dtype.kind not in "iuf":
        raise UsageError(
            f"RelativeAction subtracts vectors of numbers, and '{name}' is {field}. Name other "
            "fields with state= and action=."
        )
    return field


def _integers(name: str, given: object, gaps: bool = False) -> tuple[int | None, ...]:
    """A list of integers as a tuple. With `gaps`, it may also hold None."""
    if isinstance(given, Iterable):
        listed = list(given)
        numbers = [each for each in listed if each is not None or not gaps]
        if all(type(each) is int or isinstance(each, np.integer) for each in numbers):
            return tuple(None if each is None else int(each) for each in listed)
    raise UsageError(f"{name} must be a list of integers, such as [0, 1], not {given!r}.")
