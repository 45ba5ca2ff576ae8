"""Single steps as programs give them to a buffer, in the two cases that must be fast."""

from collections.abc import Mapping
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from rollstore.episode import FLAGS, NEXT, Schema, Values
from rollstore.loaders.replay.pool import Rows
from rollstore.loaders.tensors import NUMPY_DTYPES
from rollstore.steps import Steps, arrays_of, leaves, steps_of

_EXACT_INTEGERS = 1 << 24  # Every float32 and int32 holds the integers up to here.


class _Slot(NamedTuple):
    """What one key of a step must hold, to be written as it is."""

    key: str
    dtype: np.dtype[Any]
    shape: tuple[int, ...]
    largest: Mapping[type, float]  # The size up to which a Python number of each type will do.


class StepForm(NamedTuple):
    """The keys of a step that passed every check. Another of the very same types needs no more."""

    slots: list[_Slot]
    finals: frozenset[str]  # The fields whose next values it has.

    @classmethod
    def of(cls, keys: Mapping[str, Any], fields: Schema) -> Self:
        slots = []
        for key in keys:
            field = fields.get(key) or fields[key.removeprefix(NEXT)]
            dtype, largest = field.numpy_dtype, dict[type, float]()
            if not field.shape:
                largest[bool] = 1
                if dtype.kind in "if" and dtype.itemsize >= 4:
                    largest[int] = _EXACT_INTEGERS
                if dtype.kind == "f":
                    largest[float] = float(np.finfo(dtype).max)
            slots.append(_Slot(key, dtype, field.shape, largest))
        return cls(slots, frozenset(key.removeprefix(NEXT) for key in keys if key not in fields))

    def fits(self, step: Mapping[str, Any]) -> bool:
        if len(step) != len(self.slots):
            return False
        for key, dtype, shape, largest in self.slots:
            value = step.get(key)
            if type(value) is np.ndarray or isinstance(value, np.generic):
                if value.dtype != dtype or value.shape != shape:
                    return False
            elif type(value) not in largest or not abs(value) <= largest[type(value)]:  # type: ignore[arg-type]
                return False
        return True


class Incoming(NamedTuple):
    """One step of each of some environments."""

    steps: Steps  # With stand-ins for the values that stay on the device.
    on_device: Mapping[str, Tensor]

    @classmethod
    def of(cls, given: Mapping[str, Any], fields: Schema, device: torch.device | None) -> Self:
        """Check and convert the values. Tensors that are on `device` in the right dtype stay there.

        Only the flags come to the host, which has to know where episodes end.
        """
        named, values, on_device = list(leaves(given)), [], {}
        for name, value in named:
            if isinstance(value, Tensor) and value.device == device and name not in FLAGS:
                field = fields.get(name) or fields.get(name.removeprefix(NEXT))
                dtype = NUMPY_DTYPES.get(value.dtype)
                if field is None:  # Next values will be cast to the dtype of the first values.
                    twin = dict(named).get(name.removeprefix(NEXT), value)
                    stays = isinstance(twin, Tensor) and twin.dtype == value.dtype
                else:
                    stays = field.numpy_dtype == dtype
                if dtype is not None and stays:
                    on_device[name] = value.detach()
                    value = np.broadcast_to(np.zeros((), dtype), value.shape)
            values.append((name, value))
        return cls(steps_of(arrays_of(values, fields, text=False), fields), on_device)

    def rows(self, prefix: str, checked: Mapping[str, Values]) -> dict[str, Rows]:
        """Checked values, with the tensors back in the place of their stand-ins."""
        rows: dict[str, Rows] = dict(checked)
        for name, values in checked.items():
            if (tensor := self.on_device.get(prefix + name)) is not None:
                rows[name] = tensor.reshape(values.shape)
        return rows
