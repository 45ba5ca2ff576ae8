"""`Normalizer`: scales fields by their statistics, and is saved with the model."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal, get_args
from urllib.parse import quote, unquote

import numpy as np
import torch
from torch import Tensor, nn

from rollstore.arguments import one_of
from rollstore.episode import NEXT, Floats, most_specific
from rollstore.errors import UsageError, listing, suggestion
from rollstore.loaders.batch import Batch, notes_of
from rollstore.loaders.delivery.source_list import SourceList
from rollstore.loaders.fields.output import Available
from rollstore.loaders.fields.relative import RelativeAction
from rollstore.loaders.measuring import samples_of, unpadded_statistics
from rollstore.loaders.scaling import scaled_on_host
from rollstore.loaders.sources.resizing import Resize
from rollstore.loaders.sources.store import StoreSource
from rollstore.loaders.tensors import narrowed
from rollstore.progress import metering
from rollstore.storage.statistics import Statistics
from rollstore.storage.store import Store

Method = Literal["standard", "minmax", "quantile"]

# A spread below this one is not divided by, since the result could overflow float32.
_LEAST_SCALE = 1e-30
# A centre is kept as float64 if float32 would move it by more than this share of the scale.
_MOST_ROUNDING = 1e-3


class Normalizer(nn.Module):
    """`(x - center) / scale` for some fields, with both as buffers of the module.

    With no arguments it is empty, and takes its fields from `load_state_dict`.

    Args:
        store: The episodes to measure: a store, a selection, or a list of them.
        fields: Each field or group with its method, or a list of them for "standard". That gives
            mean 0 and std 1. "minmax" maps the range to [-1, 1], and "quantile" does so with the
            two `quantiles`. Nothing is clipped, and an entry that does not vary is only shifted.
            A `RelativeAction` can stand in place of a name.
        axes: For some fields, axes of a step to pool, as in `Store.statistics`.
        resize: As for a loader. Images are measured at that size, which is also faster.
        pad_fields: As for a loader. Each entry is measured over the stores that have it.
    """

    def __init__(
        self,
        store: Store | Sequence[Store] | None = None,
        fields: Mapping[Any, Method] | Sequence[str | RelativeAction] = ("observation",),
        *,
        quantiles: tuple[float, float] = (0.01, 0.99),
        axes: Mapping[str, Sequence[int]] | None = None,
        resize: Resize = None,
        pad_fields: bool = False,
    ) -> None:
        super().__init__()
        self._keys: dict[str, tuple[str, str]] = {}
        self._moved: dict[tuple[str, torch.device], Tensor] = {}
        self._widths: dict[str, list[int]] = {}  # Of each padded field, those that the stores have.
        if store is None:
            return
        source_list, axes = SourceList(store, resize), axes or {}
        if source_list.has_buffer:
            raise UsageError("Statistics are of stores. Checkpoint the buffer, and open that.")
        source_list.require_episodes()
        sources = [each for each in source_list.sources() if isinstance(each, StoreSource)]
        selections, available = [each.selection for each in sources], Available(sources, pad_fields)
        if not isinstance(fields, Mapping):
            single = isinstance(fields, str | RelativeAction)
            fields = dict.fromkeys([fields] if single else fields, "standard")
        wanted = _by_name(fields, available)
        available.expand_all([group for group in axes if group not in wanted])
        for name, (request, given) in wanted.items():
            method = one_of(f"The method for '{name}'", given, get_args(Method))
            levels = quantiles if method == "quantile" else ()
            pooled = axes.get(most_specific(name, axes) or name, ())
            samples = samples_of(selections, request)
            with metering(lines=False):
                statistics = unpadded_statistics(samples, name, levels, pooled)
            wide = not all(np.can_cast(each.field.dtype, np.float32) for each in samples)
            center, scale = _center_and_scale(name, method, statistics, wide)
            dtype = torch.float64 if wide and _is_far_off(center, scale) else torch.float32
            self._add(name, *(torch.tensor(each, dtype=dtype) for each in (center, scale)))
            if len(shapes := sorted({each.field.shape for each in samples})) > 1:
                self._add_widths(name, torch.tensor(shapes).flatten())

    @property
    def fields(self) -> list[str]:
        return list(self._keys)

    def forward(self, batch: Batch) -> Batch:
        """A normalised copy of a batch. Padding of zeros stays zero.

        Fields derived from a field, such as its next values, are scaled with it.
        """
        return self._map_fields(batch, self._normalize_real)

    def inverse(self, batch: Batch) -> Batch:
        return self._map_fields(
            batch, lambda field, values, real: _padded(self.denormalize(field, values), real)
        )

    def normalize(self, field: str, values: Tensor) -> Tensor:
        center, scale = self._buffers_for(field, values)
        wide = values if values.dtype == torch.float64 else values.to(center.dtype)
        return ((wide - center) / scale).float()

    def denormalize(self, field: str, values: Tensor) -> Tensor:
        center, scale = self._buffers_for(field, values)
        return values * scale + center

    def __setstate__(self, state: dict[str, Any]) -> None:
        """Pickles from release 0.1.0 have no widths."""
        super().__setstate__({"_widths": {}, **state})  # type: ignore[no-untyped-call]

    def extra_repr(self) -> str:
        return ", ".join(self.fields)

    def _normalize_real(self, field: str, values: Tensor, real: Tensor | None) -> Tensor:
        scaled = None
        if type(self).normalize is Normalizer.normalize:  # A subclass may have its own.
            center, scale = self._buffers_for(field, values)
            scaled = scaled_on_host(values, center, scale, real)
        return _padded(self.normalize(field, values), real) if scaled is None else scaled

    def _map_fields(
        self, batch: Batch, change: Callable[[str, Tensor, Tensor | None], Tensor]
    ) -> Batch:
        """`change` gets a field, its values, and their mask if padding has to be zeros."""
        if not isinstance(batch, Batch):
            raise UsageError("A normaliser is called on a batch. For a tensor, use `normalize`.")
        if not self._keys:
            raise UsageError("This normaliser is empty. Give it a store, or load its state.")
        notes, masks, out = notes_of(batch), batch.masks, batch.copy()
        entry_masks = batch.entry_masks
        for name, origin in notes.origins:
            field = origin if origin in self._keys else origin.removeprefix(NEXT)
            if field in self._keys and name in batch:
                out[name] = change(field, batch[name], None if notes.edge else masks[name])
                if name in entry_masks:
                    out[name] = torch.where(entry_masks[name], out[name], 0)
        return out

    def _buffers_for(self, field: str, values: Tensor) -> tuple[Tensor, Tensor]:
        """A field's centre and scale, on the device of `values`."""
        if not isinstance(values, Tensor):
            raise UsageError(f"values must be a tensor, not {type(values)}. Use torch.as_tensor.")
        if field not in self._keys:
            raise UsageError(
                f"The normaliser has no field {field!r}.{suggestion(str(field), self.fields)} "
                f"It has {listing(self.fields, 40)}."
            )
        center_key, scale_key = self._keys[field]
        center = self._buffer_on(center_key, values.device)
        scale = self._buffer_on(scale_key, values.device)
        if values.ndim and values.shape[-1] in self._widths.get(field, ()):  # One robot's own.
            return center[: values.shape[-1]], scale[: values.shape[-1]]
        return center, scale

    def _buffer_on(self, key: str, device: torch.device) -> Tensor:
        """A buffer on a device. The copy is kept, because copying to a GPU makes the host wait."""
        tensor = self._buffers[key]
        assert tensor is not None
        if tensor.device == device:
            return tensor
        if (key, device) not in self._moved:
            if torch.compiler.is_compiling():
                return tensor.to(device)
            with torch.inference_mode(False):  # Or no later call could take a gradient.
                self._moved[key, device] = narrowed(tensor, device).to(device)
        return self._moved[key, device]

    def _add(self, field: str, center: Tensor, scale: Tensor) -> None:
        center_key, scale_key = _key(field, "center"), _key(field, "scale")
        self._keys[field] = center_key, scale_key
        with torch.inference_mode(False):
            self.register_buffer(center_key, center.clone())
            self.register_buffer(scale_key, scale.clone())

    def _add_widths(self, field: str, widths: Tensor) -> None:
        self._widths[field] = widths.tolist()
        self.register_buffer(_key(field, "widths"), widths.clone())

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Any:
        """Follow the model to another device, but not to a dtype that would round the centres."""

        def moved(tensor: Tensor) -> Tensor:
            device = fn(tensor.float()).device
            changed = fn(tensor := narrowed(tensor, device))
            return changed if changed.dtype == tensor.dtype else tensor.to(device)

        return super()._apply(moved, recurse)  # type: ignore[no-untyped-call]

    def _load_from_state_dict(self, state: dict[str, Any], prefix: str, *rest: Any) -> None:
        self._moved.clear()
        if not self.fields:
            for key, tensor in state.items():
                name, _, part = key.removeprefix(prefix).rpartition("/")
                if key.startswith(prefix) and part == "center":
                    self._add(unquote(name), torch.empty_like(tensor), torch.empty_like(tensor))
        for field in self.fields:
            if (widths := state.get(prefix + _key(field, "widths"))) is not None:
                self._add_widths(field, widths)
        for key, buffer in list(self.named_buffers()):
            saved = state.get(prefix + key)
            if saved is not None and saved.dtype == torch.float64:  # Loading would round it.
                setattr(self, key, buffer.double())
        super()._load_from_state_dict(state, prefix, *rest)


def _padded(values: Tensor, real: Tensor | None) -> Tensor:
    if real is None:
        return values
    return torch.where(real[(..., *[None] * (values.ndim - real.ndim))], values, 0)


def _by_name(
    fields: Mapping[Any, Method], available: Available
) -> dict[str, tuple[str | RelativeAction, Method]]:
    """For each name to scale, what to measure and the method."""
    groups = [each for each in fields if not isinstance(each, RelativeAction)]
    found: dict[str, tuple[str | RelativeAction, Method]] = {
        name: (name, fields[most_specific(name, groups) or name])
        for name in available.expand_all(groups)
    }
    for each, method in fields.items():
        if isinstance(each, RelativeAction):
            each.outputs(available, seed=0)  # Which checks its settings against the stores.
            if each.name in found:
                raise UsageError(
                    f"Two fields are called '{each.name}'. Give the derived one another name."
                )
            found[each.name] = each, method
    return found


def _key(field: str, part: str) -> str:
    """The name of a field's buffer. It is escaped, because torch allows no dot in it."""
    return f"{quote(field, safe='').replace('.', '%2E')}/{part}"


def _is_far_off(center: Floats, scale: Floats) -> bool:
    """Whether a centre is too large for float32 to place it within its field's spread."""
    with np.errstate(over="ignore"):
        return bool((np.abs(center.astype(np.float32) - center) > _MOST_ROUNDING * scale).any())


def _center_and_scale(
    name: str, method: str, statistics: Statistics, wide: bool
) -> tuple[Floats, Floats]:
    """`wide` says that the field's dtype is more precise than float32."""
    if not (np.isfinite(statistics.min).all() and np.isfinite(statistics.max).all()):
        raise UsageError(
            f"'{name}' has values that are not finite, so it cannot be normalised. Leave it out, "
            "or select episodes without them."
        )
    center, scale = statistics.mean, statistics.std
    if method != "standard":
        ends = [*statistics.quantiles.values()] or [statistics.min, statistics.max]
        if len(ends) != 2 or (method == "quantile") != bool(statistics.quantiles):
            raise UsageError("quantiles must be two different numbers, such as (0.01, 0.99).")
        low, high = ends
        center, scale = (high + low) / 2, (high - low) / 2
    rounding = np.finfo(np.float64 if wide else np.float32).eps * np.abs(center)
    varies = scale > np.maximum(rounding, _LEAST_SCALE)
    return center, np.where(varies, scale, 1)
