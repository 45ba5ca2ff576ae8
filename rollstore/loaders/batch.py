"""`Batch`, the mapping of field names to tensors that a loader yields."""

from collections.abc import Callable, Iterator, MutableMapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import torch
from torch import Tensor
from torch.utils import _pytree as pytree

from rollstore.errors import UsageError, listing
from rollstore.loaders.tensors import narrowed
from rollstore.units import show_fields

if TYPE_CHECKING:
    from tensordict import TensorDict

# The tensors that a batch has as attributes, besides its fields.
_ATTRIBUTES = ("mask", "episode", "start", "source", "weight")


class Notes(NamedTuple):
    """What a normaliser has to know of a batch."""

    origins: tuple[tuple[str, str], ...]  # Each field, and the one whose statistics apply to it.
    edge: bool  # Whether padding repeats real steps.


class _Structure(NamedTuple):
    """The names and notes of a batch: all that is needed to rebuild it from its tensors."""

    fields: tuple[str, ...]
    masks: tuple[str, ...]
    attributes: tuple[str, ...]
    notes: Notes


class Batch(MutableMapping[str, Tensor]):
    """Field names to tensors of shape (segments, length, ...). Later batches never change it.

    A `meta.*` value has no time axis. Text is no tensor, but a list with a str for each segment.
    """

    __slots__ = ("_fields", "_masks", "_notes", "episode", "mask", "source", "start", "weight")

    def __init__(
        self,
        fields: dict[str, Tensor],
        masks: dict[str, Tensor],
        notes: Notes,
        *,
        mask: Tensor,
        episode: Tensor,
        start: Tensor,
        source: Tensor | None = None,
        weight: Tensor | None = None,
    ) -> None:
        """Loaders make batches. The constructor is not public."""
        self._fields: dict[str, Any] = fields
        self._masks, self._notes = masks, notes
        self.mask = mask  # bool (segments, length): true where the step is real.
        self.episode = episode  # int64 (segments,): episode ids, or -1 for filler.
        self.start = start  # int64 (segments,): negative if the segment begins with padding.
        self.source = source  # int64 (segments,), if the loader has a list of stores.
        self.weight = weight  # float32 (segments,), if the sampler gives importance weights.

    @property
    def masks(self) -> dict[str, Tensor]:
        """The mask of each field, which has the shape of its offsets."""
        return {name: self._masks.get(name, self.mask) for name in self._fields}

    @property
    def entry_masks(self) -> dict[str, Tensor]:
        """With `pad_fields`, which entries of each field a segment's store has.

        Each broadcasts against its field: a vector's is (segments, 1, width).
        """
        keys = {name: entry_mask_key(name) for name in self._fields}
        return {name: self._masks[key] for name, key in keys.items() if key in self._masks}

    def to(self, device: str | torch.device, non_blocking: bool = False) -> "Batch":
        target = torch.device(device)
        return _map_tensors(
            self, lambda each: narrowed(each, target).to(target, non_blocking=non_blocking)
        )

    def pin_memory(self) -> "Batch":
        return _map_tensors(self, Tensor.pin_memory)

    def squeeze(self) -> "Batch":
        """A copy without the time axis wherever that is one step long, as with `length=1`."""
        out, mask = self.copy(), self.mask
        fields, masks = out._fields, out._masks
        if is_one_step := mask.shape[1:] == (1,):
            out.mask = mask.squeeze(1)
        for name, values in self._fields.items():
            own = masks.get(name)
            if not (is_one_step if own is None else own.shape[1:] == (1,)):
                continue
            fields[name] = [row[0] for row in values] if type(values) is list else values.squeeze(1)
            if own is not None:
                masks[name] = own.squeeze(1)
                if (key := entry_mask_key(name)) in masks:
                    masks[key] = masks[key].squeeze(1)
        return out

    def to_tensordict(self) -> "TensorDict":
        """A `TensorDict` of the fields, with the masks and addresses under "segment"."""
        try:
            from tensordict import NonTensorStack, TensorDict
        except ImportError:
            raise UsageError("This needs the package tensordict. Install it with pip.") from None
        if "segment" in self:
            raise UsageError('The key "segment" is taken by a field. Rename or drop that field.')
        attributes = {
            name: getattr(self, name) for name in _ATTRIBUTES if getattr(self, name) is not None
        }
        tree: dict[Any, Any] = {
            name: NonTensorStack.from_list(values) if is_text(values) else values
            for name, values in self._fields.items()
        }
        tree["segment"] = {**attributes, "masks": self.masks}
        if entry_masks := self.entry_masks:
            tree["segment"]["entry_masks"] = entry_masks
        return TensorDict(tree, batch_size=self.episode.shape, device=self.mask.device)

    def copy(self) -> "Batch":
        """A shallow copy, which shares this batch's tensors."""
        return Batch(
            self._fields.copy(),
            self._masks.copy(),
            self._notes,
            mask=self.mask,
            episode=self.episode,
            start=self.start,
            source=self.source,
            weight=self.weight,
        )

    __copy__ = copy

    def __getitem__(self, name: str) -> Tensor:
        try:
            values: Tensor = self._fields[name]
            return values
        except KeyError:
            raise KeyError(f"The batch has no field {name!r}, only {listing(self, 40)}.") from None

    def __contains__(self, name: object) -> bool:
        return name in self._fields

    def __setitem__(self, name: str, values: Tensor) -> None:
        self._fields[name] = values

    def __delitem__(self, name: str) -> None:
        del self._fields[name]
        self._masks.pop(name, None)
        self._masks.pop(entry_mask_key(name), None)

    def __iter__(self) -> Iterator[str]:
        return iter(self._fields)

    def __len__(self) -> int:
        return len(self._fields)

    def __repr__(self) -> str:
        fields = {
            name: f"{str(values.dtype).removeprefix('torch.')} {tuple(values.shape)}"
            if isinstance(values, Tensor)
            else type(values).__name__  # A transform may put anything in.
            for name, values in self.items()
        }
        return f"<Batch on {self.mask.device}: {show_fields(fields)}>"


def notes_of(batch: Batch) -> Notes:
    return batch._notes


def entry_mask_key(name: str) -> str:
    """Entry masks are kept among the other masks, so a batch that has none pays nothing."""
    return f"entries of {name}"


def is_text(values: object) -> bool:
    """Whether this is a str, or a list of them at any depth."""
    if isinstance(values, list):
        return bool(values) and is_text(values[0])
    return isinstance(values, str)


def _map_tensors(batch: Batch, change: Callable[[Tensor], Tensor]) -> Batch:
    tensors, structure = _flatten(batch)
    return _unflatten([each if is_text(each) else change(each) for each in tensors], structure)


def _flatten(batch: Batch) -> tuple[list[Tensor], _Structure]:
    attributes = tuple(name for name in _ATTRIBUTES if getattr(batch, name) is not None)
    tensors = [
        *batch.values(),
        *batch._masks.values(),
        *(getattr(batch, name) for name in attributes),
    ]
    return tensors, _Structure(tuple(batch), tuple(batch._masks), attributes, batch._notes)


def _flatten_with_keys(batch: Batch) -> tuple[list[tuple[Any, Tensor]], _Structure]:
    tensors, structure = _flatten(batch)
    keys: Sequence[Any] = [
        *map(pytree.MappingKey, structure.fields),
        *(pytree.GetAttrKey(f"masks[{name!r}]") for name in structure.masks),
        *map(pytree.GetAttrKey, structure.attributes),
    ]
    return list(zip(keys, tensors, strict=True)), structure


def _unflatten(tensors: Any, structure: _Structure) -> Batch:
    rest = iter(tensors)
    fields, masks, attributes = (
        {name: next(rest) for name in names}
        for names in (structure.fields, structure.masks, structure.attributes)
    )
    return Batch(fields, masks, structure.notes, **attributes)


pytree.register_pytree_node(
    Batch,
    _flatten,
    _unflatten,
    serialized_type_name="rollstore.loaders.Batch",
    flatten_with_keys_fn=_flatten_with_keys,
)
