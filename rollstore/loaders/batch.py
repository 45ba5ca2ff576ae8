"""`Batch`, the mapping of field names to tensors that a loader yields."""

from collections.abc import Callable, ItemsView, Iterator, MutableMapping, Sequence, ValuesView
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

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
_T = TypeVar("_T")


class Notes(NamedTuple):
    """What a normaliser has to know of a batch."""

    origins: tuple[tuple[str, str], ...]  # Each field, and the one whose statistics apply to it.
    edge: bool  # Whether padding repeats real steps.


class Extras(NamedTuple):
    """The tensors of a batch besides its fields."""

    masks: dict[str, Tensor]  # Only those that differ from the segments' own mask.
    attributes: dict[str, Any]


class Places(NamedTuple):
    """Where each field and mask is in a list of tensors, which begins with ids, starts and mask."""

    fields: tuple[tuple[str, int], ...]
    masks: tuple[tuple[str, int], ...]

    def fields_of(self, tensor_at: Callable[[int], Tensor]) -> dict[str, Tensor]:
        return {name: tensor_at(place) for name, place in self.fields}

    def extras_of(self, tensor_at: Callable[[int], Tensor]) -> Extras:
        attributes = {"episode": tensor_at(0), "start": tensor_at(1), "mask": tensor_at(2)}
        return Extras({name: tensor_at(place) for name, place in self.masks}, attributes)


class SingleSteps(NamedTuple):
    """Gathered arrays of one step each, which become tensors when they are first asked for.

    Making a tensor costs as much as gathering a field of single steps. Most trainers want only the
    fields, and want them squeezed.
    """

    places: Places
    arrays: Sequence[Values]  # With no time axis.
    squeezed: bool

    def tensor_at(self, place: int) -> Tensor:
        array = self.arrays[place]
        if not self.squeezed and place >= 2:
            array = array.reshape(len(array), 1, *array.shape[1:])
        return torch.from_numpy(array)

    def made(self, part: Callable[[Places, Callable[[int], Tensor]], _T]) -> _T:
        """The fields or the extras. A first look in inference mode leaves them fit for training."""
        if torch.compiler.is_compiling() or not torch.is_inference_mode_enabled():
            return part(self.places, self.tensor_at)
        with torch.inference_mode(False):
            return part(self.places, self.tensor_at)


class _Structure(NamedTuple):
    """The names and notes of a batch: all that is needed to rebuild it from its tensors."""

    fields: tuple[str, ...]
    masks: tuple[str, ...]
    attributes: tuple[str, ...]
    notes: Notes


def _attribute(name: str) -> Any:
    def get(batch: "Batch") -> Any:
        return batch._extras.attributes.get(name)

    def put(batch: "Batch", tensor: Any) -> None:
        batch._extras.attributes[name] = tensor

    return property(get, put)


class Batch(MutableMapping[str, Tensor]):
    """Field names to tensors of shape (segments, length, ...). Later batches never change it.

    A `meta.*` value has no time axis. Text is no tensor, but a list with a str for each segment.
    """

    __slots__ = ("_held_extras", "_held_fields", "_notes")

    mask: Tensor = _attribute("mask")  # bool (segments, length): true where the step is real.
    episode: Tensor = _attribute("episode")  # int64 (segments,): episode ids, or -1 for filler.
    start: Tensor = _attribute("start")  # int64 (segments,): negative if it begins with padding.
    source: Tensor | None = _attribute("source")  # int64 (segments,), given a list of stores.
    weight: Tensor | None = _attribute("weight")  # float32 (segments,): importance weights.

    def __init__(
        self, fields: dict[str, Any] | SingleSteps, extras: Extras | SingleSteps, notes: Notes
    ) -> None:
        """Loaders make batches. The constructor is not public."""
        self._held_fields, self._held_extras, self._notes = fields, extras, notes

    @property
    def _fields(self) -> dict[str, Any]:
        if isinstance(held := self._held_fields, SingleSteps):
            held = self._held_fields = held.made(Places.fields_of)
        return held

    @property
    def _extras(self) -> Extras:
        if isinstance(held := self._held_extras, SingleSteps):
            held = self._held_extras = held.made(Places.extras_of)
        return held

    @property
    def masks(self) -> dict[str, Tensor]:
        """The mask of each field, which has the shape of its offsets."""
        masks, attributes = self._extras
        return {name: masks.get(name, attributes["mask"]) for name in self._fields}

    @property
    def entry_masks(self) -> dict[str, Tensor]:
        """With `pad_fields`, which entries of each field a segment's store has.

        Each broadcasts against its field: a vector's is (segments, 1, width).
        """
        fields, masks = self._fields, self._extras.masks
        keys = {name: entry_mask_key(name) for name in fields if name in masks}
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
        if (
            isinstance(held := self._held_fields, SingleSteps)
            and held is self._held_extras
            and not held.squeezed
        ):
            held = SingleSteps(held.places, held.arrays, True)
            return Batch(held, held, self._notes)
        out, mask = self.copy(), self.mask
        fields, (masks, attributes) = out._fields, out._extras
        if is_one_step := mask.shape[1:] == (1,):
            attributes["mask"] = mask.squeeze(1)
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
        masks, attributes = self._extras
        return Batch(self._fields.copy(), Extras(masks.copy(), attributes.copy()), self._notes)

    def __getstate__(self) -> tuple[None, dict[str, Any]]:
        """In the form in which release 0.1.0 pickled a batch, so that those still load."""
        state = {name: getattr(self, name) for name in ("_fields", "_notes", *_ATTRIBUTES)}
        return None, state | {"_masks": self._extras.masks}

    def __setstate__(self, state: tuple[None, dict[str, Any]]) -> None:
        _, saved = state
        self._held_fields, self._notes = saved["_fields"], saved["_notes"]
        self._held_extras = Extras(saved["_masks"], {name: saved[name] for name in _ATTRIBUTES})

    __copy__ = copy

    def __getitem__(self, name: str) -> Tensor:
        try:
            values: Tensor = self._fields[name]
            return values
        except KeyError:
            raise KeyError(f"The batch has no field {name!r}, only {listing(self, 40)}.") from None

    def values(self) -> ValuesView[Tensor]:
        return self._fields.values()

    def items(self) -> ItemsView[str, Tensor]:
        return self._fields.items()

    def __contains__(self, name: object) -> bool:
        return name in self._fields

    def __setitem__(self, name: str, values: Tensor) -> None:
        self._fields[name] = values

    def __delitem__(self, name: str) -> None:
        del self._fields[name]
        self._extras.masks.pop(name, None)
        self._extras.masks.pop(entry_mask_key(name), None)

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
        *batch._extras.masks.values(),
        *(getattr(batch, name) for name in attributes),
    ]
    return tensors, _Structure(tuple(batch), tuple(batch._extras.masks), attributes, batch._notes)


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
    return Batch(fields, Extras(masks, attributes), structure.notes)


pytree.register_pytree_node(
    Batch,
    _flatten,
    _unflatten,
    serialized_type_name="rollstore.loaders.Batch",
    flatten_with_keys_fn=_flatten_with_keys,
)
