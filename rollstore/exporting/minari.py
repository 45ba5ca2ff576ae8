"""A Minari dataset in its HDF5 format: `data/metadata.json` and `data/main_data.hdf5`."""

import json
import os
import re
from pathlib import Path

import numpy as np

from rollstore.cameras.pictures import JPEG
from rollstore.episode import CORE_ROLES, under
from rollstore.errors import UsageError, listing
from rollstore.exporting.catalog import PerEpisode, per_episode
from rollstore.exporting.column import ExportColumn
from rollstore.exporting.contents import ExportContents
from rollstore.exporting.keys import Keys
from rollstore.exporting.minari_spaces import space_of

_METADATA, _MAIN = "metadata.json", "main_data.hdf5"
_RELEASE = "0.5.4"  # A Minari that does not know this release refuses the dataset.
_KEYS = {
    "observation": "observations",
    "action": "actions",
    "reward": "rewards",
    "terminated": "terminations",
    "truncated": "truncations",
}
_LEAST_IMAGE_SIDE = 32  # Minari takes a smaller array of bytes for numbers.
_OTHERWISE = "export as npz, zarr2 or parquet, which do without"


def is_dataset(folder: Path) -> bool:
    data = folder / "data"
    alone = os.listdir(folder) == ["data"] and data.is_dir()
    return alone and set(os.listdir(data)) == {_METADATA, _MAIN}


def write(contents: ExportContents, path: Path, out: Path) -> None:
    from rollstore.exporting.minari_episodes import write_episodes

    _require_roles(contents)
    dataset_id, contents.as_files = _dataset_id(out), _jpeg_fields(contents)
    columns = _columns(contents)
    metadata = {
        "dataset_id": dataset_id,
        "minari_version": _RELEASE,
        "data_format": "hdf5",
        "jpeg_encoding": bool(contents.as_files),
        "total_episodes": contents.episodes,
        "total_steps": contents.steps,
        "observation_space": json.dumps(space_of("observations", columns)),
        "action_space": json.dumps(space_of("actions", columns)),
    }
    contents.warnings.append(
        "A store does not know its environment, so the dataset has no env_spec, and its spaces "
        "are inferred from the data."
    )
    attributes = _attributes(contents)
    data = path / "data"
    data.mkdir(parents=True)
    write_episodes(data / _MAIN, contents.selection.lengths, columns, attributes)
    metadata["dataset_size"] = round((data / _MAIN).stat().st_size / 1e6, 1)
    (data / _METADATA).write_text(json.dumps(metadata))


def _require_roles(contents: ExportContents) -> None:
    observed = [name for name in contents.fields if under(name, "observation")]
    acts = any(under(name, "action") for name in contents.fields)
    for role, found in zip(CORE_ROLES, (observed, acts, "reward" in contents.fields), strict=True):
        if not found:
            raise UsageError(
                f"Minari needs {role}s, and the store has no field '{role}'. If the logs have "
                f"them, name their key with roles.{role} in a recipe. If not, {_OTHERWISE}."
            )
    for name in observed:
        if name not in contents.finals:
            raise UsageError(
                f"Minari needs the values of '{name}' after each episode's last step, and "
                f"{contents.lacking(name)} Select episodes that have them, or {_OTHERWISE}."
            )


def _jpeg_fields(contents: ExportContents) -> set[str]:
    """The images to write as their JPEG files. Minari has one switch, so it is all or none."""
    images = {
        name
        for name, (dtype, shape) in contents.fields.items()
        if _is_own(name, contents) and dtype == "uint8" and len(shape) in (2, 3)
        if min(shape[:2]) >= _LEAST_IMAGE_SIDE
    }
    return images if all(contents.holds_files(name, _is_rgb_jpeg) for name in images) else set()


def _is_rgb_jpeg(data: bytes) -> bool:
    """Minari would give any other with one channel or four, where its space has three."""
    import simplejpeg

    if not data.startswith(JPEG):
        return False
    return simplejpeg.decode_jpeg_header(data, strict=False)[2] in ("YCbCr", "RGB")


def _is_own(name: str, contents: ExportContents) -> bool:
    """Whether Minari has a key for a field, outside `infos`."""
    head = name.partition(".")[0]
    return name in _KEYS or (head in ("observation", "action") and head not in contents.fields)


def _columns(contents: ExportContents) -> dict[str, ExportColumn]:
    """The columns by dotted path in an episode's group. Fields with no Minari key go in `infos`."""
    own, infos = Keys(contents.warnings), Keys(contents.warnings)
    columns, lost = {}, []
    for name in sorted(contents.fields, key=lambda name: (not under(name, "infos"), name)):
        head, dot, rest = name.partition(".")
        is_own = _is_own(name, contents)
        with_finals = name in contents.finals and (head == "observation" or not is_own)
        column = contents.with_finals(name) if with_finals else contents.column(name)
        if column.is_text and any("\0" in text for text in column.texts()):
            if is_own:
                raise UsageError(f"HDF5 cannot hold the NULs in '{name}'. Export as zarr2.")
            contents.warnings.append(f"Left out '{name}': HDF5 cannot hold text with NULs.")
        elif is_own:
            key = own.claim(name, _KEYS[head] + dot + rest)
            columns[key if under(key, _KEYS[head]) else f"infos.{infos.claim(name, key)}"] = column
            if name in contents.finals and not with_finals:
                lost.append(name)
        else:
            key = infos.claim(name, name.removeprefix("infos."), group="infos.")
            columns[f"infos.{key}"] = column
    if lost:
        contents.warnings.append(
            f"Left out the final values of {listing(lost)}: Minari has no place for them."
        )
    return columns


def _attributes(contents: ExportContents) -> dict[str, PerEpisode]:
    own = {"id": np.arange(contents.episodes), "total_steps": contents.selection.lengths}
    found = per_episode(contents, [*own, "infos"], _why_left_out)
    # Minari calls `int` on a seed. The catalog holds those beyond int64 as text.
    if "seed" in found and not all(str(seed).isdecimal() for seed in found["seed"].values):
        key = Keys(contents.warnings, found).claim("meta.seed", "seed", misleading=True)
        found[key] = found.pop("seed")
    everywhere = np.ones(contents.episodes, bool)
    return {key: PerEpisode(everywhere, values) for key, values in own.items()} | found


def _why_left_out(value: PerEpisode) -> str | None:
    has_nul = value.values.dtype == object and any("\0" in t for t in set(value.values.flat))
    return "HDF5 cannot hold text with NULs" if has_nul else None


def _dataset_id(out: Path) -> str:
    """The dataset's id: its path below Minari's folder, ending in a version such as `-v0`."""
    root = os.path.realpath(
        os.environ.get("MINARI_DATASETS_PATH") or os.path.expanduser("~/.minari/datasets")
    )
    listed = out.parent.is_relative_to(root)
    name = out.relative_to(root).as_posix() if listed else out.name
    valid = re.sub(r"[^-\w/]", "_", name)
    valid = valid if re.fullmatch(r".+-v\d+", valid) else f"{valid}-v0"
    if listed and valid != name:
        raise UsageError(
            f"Minari could no longer list its datasets with one named '{name}' among them. "
            f"Export to {Path(root, valid)}."
        )
    return valid
