"""`Batch`, the mapping of field names to tensors that a loader yields."""

from collections.abc import Callable, ItemsView, Iterator, MutableMapping, Sequence, ValuesView
from typing import TYPE_CHECKING, Any, NamedTuple

import torch
from torch import Tensor
from torch.utils import _pytree as pytree

from rollstore.episode import Values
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


class Contents(NamedTuple):
    fields: dict[str, Any]
    masks: dict[str, Tensor]  # Only those that differ from the segments' own mask.
    attributes: dict[str, Any]


class Places(NamedTuple):
    """Where each field and mask is in a list of tensors, which begins with ids, starts and mask."""

    fields: tuple[tuple[str, int], ...]
    masks: tuple[tuple[str, int], ...]

    def filled(self, tensors: Sequence[Tensor]) -> Contents:
        return Contents(
            {name: tensors[place] for name, place in self.fields},
            {name: tensors[place] for name, place in self.masks},
            {"episode": tensors[0], "start": tensors[1], "mask": tensors[2]},
        )


class SingleSteps(NamedTuple):
    """Gathered arrays of one step each, which become tensors once it is known in which shape.

    Making a tensor costs as much as gathering a field of single steps, and most users squeeze them.
    """

    places: Places
    with_time: Sequence[Values]
    squeezed: Sequence[Values]

    def contents(self, arrays: Sequence[Values]) -> Contents:
        return self.places.filled([torch.from_numpy(array) for array in arrays])


class _Structure(NamedTuple):
    """The names and notes of a batch: all that is needed to rebuild it from its tensors."""

    fields: tuple[str, ...]
    masks: tuple[str, ...]
    attributes: tuple[str, ...]
    notes: Notes


def _attribute(name: str) -> Any:
    def get(batch: "Batch") -> Any:
        return batch._contents.attributes.get(name)

    def put(batch: "Batch", tensor: Any) -> None:
        batch._contents.attributes[name] = tensor

    return property(get, put)


class Batch(MutableMapping[str, Tensor]):
    """Field names to tensors of shape (segments, length, ...). Later batches never change it.

    A `meta.*` value has no time axis. Text is no tensor, but a list with a str for each segment.
    """

    __slots__ = ("_held", "_notes")

    mask: Tensor = _attribute("mask")  # bool (segments, length): true where the step is real.
    episode: Tensor = _attribute("episode")  # int64 (segments,): episode ids, or -1 for filler.
    start: Tensor = _attribute("start")  # int64 (segments,): negative if it begins with padding.
    source: Tensor | None = _attribute("source")  # int64 (segments,), given a list of stores.
    weight: Tensor | None = _attribute("weight")  # float32 (segments,): importance weights.

    def __init__(self, contents: Contents | SingleSteps, notes: Notes) -> None:
        """Loaders make batches. The constructor is not public."""
        self._held, self._notes = contents, notes

    @property
    def _contents(self) -> Contents:
        if not isinstance(self._held, Contents):
            self._held = self._held.contents(self._held.with_time)
        return self._held

    @property
    def _fields(self) -> dict[str, Any]:
        return self._contents.fields

    @property
    def _masks(self) -> dict[str, Tensor]:
        return self._contents.masks

    @property
    def masks(self) -> dict[str, Tensor]:
        """The mask of each field, which has the shape of its offsets."""
        fields, masks, attributes = self._contents
        return {name: masks.get(name, attributes["mask"]) for name in fields}

    @property
    def entry_masks(self) -> dict[str, Tensor]:
        """With `pad_fields`, which entries of each field a segment's store has.

        Each broadcasts against its field: a vector's is (segments, 1, width).
        """
        fields, masks, _ = self._contents
        keys = {name: entry_mask_key(name) for name in fields}
        return {name: masks[key] for name, key in keys.items() if key in masks}

    def to(self, device: str | torch.device, non_blocking: bool = False) -> "Batch":
        target = torch.device(device)
        return _map_tensors(
            self, lambda each: narrowed(each, target).to(target, non_blocking=non_blocking)
        )

    def pin_memory(self) -> "Batch":
        return _map_tensors(self, Tensor.pin_memory)

    def squeeze(self) -> "Batch":
        """A copy without the time axis wherever that is one step long, as with `length=1`."""
        if not isinstance(self._held, Contents):
            return Batch(self._held.contents(self._held.squeezed), self._notes)
        out, mask = self.copy(), self.mask
        fields, masks, attributes = out._contents
        if is_one_step := mask.shape[1:] == (1,):
            attributes["mask"] = mask.squeeze(1)
        for name, values in self._held.fields.items():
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
        fields, masks, attributes = self._contents
        return Batch(Contents(fields.copy(), masks.copy(), attributes.copy()), self._notes)

    def __reduce__(self) -> Any:
        return Batch, (self._contents, self._notes)

    __copy__ = copy

    def __getitem__(self, name: str) -> Tensor:
        try:
            values: Tensor = self._contents.fields[name]
            return values
        except KeyError:
            raise KeyError(f"The batch has no field {name!r}, only {listing(self, 40)}.") from None

    def values(self) -> ValuesView[Tensor]:
        return self._contents.fields.values()

    def items(self) -> ItemsView[str, Tensor]:
        return self._contents.fields.items()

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
    return Batch(Contents(fields, masks, attributes), structure.notes)


pytree.register_pytree_node(
    Batch,
    _flatten,
    _unflatten,
    serialized_type_name="rollstore.loaders.Batch",
    flatten_with_keys_fn=_flatten_with_keys,
)
