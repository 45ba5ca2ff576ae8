"""Small stores of each kind, and a way to export one and ingest the result."""

import numpy as np

import rollstore
from tests.support import assert_identical

FORMATS = ("npz", "zarr2", "parquet", "minari")
LENGTHS = (4, 1, 7, 3)


def steps(number, length, **changes):
    """An episode for the writer. Odd numbers are truncated, and a value of None drops a field."""
    rows = 1000 * number + np.arange(length + 1, dtype=np.float32)
    episode = {
        "observation": np.stack([rows + 0.5, -rows], axis=1),
        "action": rows[:-1].astype(np.int64) + 1,
        "reward": np.full(length, number + 1.0),
        "truncated" if number % 2 else "terminated": np.arange(length) == length - 1,
    }
    return {name: values for name, values in (episode | changes).items() if values is not None}


def stored(folder, pieces, recipe='[split]\nfixed = "train"'):
    """Two commits, so that the episodes lie in more than one part."""
    (folder / "recipe.toml").write_text(recipe)
    with rollstore.writer(folder / "store", recipe=folder / "recipe.toml") as writer:
        for number, piece in enumerate(pieces):
            writer.add(piece)
            if number == 1:
                writer.flush()
    return rollstore.open(folder / "store")


def varied(folder, changes=lambda number, length: {}):
    return stored(folder, [steps(n, t, **changes(n, t)) for n, t in enumerate(LENGTHS)])


def pixels(number, rows):
    return np.random.default_rng(number).integers(0, 256, (rows, 32, 32, 3), np.uint8)


def again(store, folder, format, recipe=None):
    """The store that ingesting an export gives, and the export's warnings as one text."""
    out, into = folder / format / "out", folder / f"from-{format}"
    warnings = rollstore.export(store, out, format=format)["warnings"]
    if recipe is not None:
        (folder / "again.toml").write_text(recipe)
    summary = rollstore.ingest(out, into, recipe=recipe and folder / "again.toml")
    assert summary["quarantine"] == []
    return rollstore.open(into), "\n".join(warnings)


def column(store, name):
    return store.episodes[name].to_pylist()


def assert_same(found, expected, names=None):
    """`names` maps fields of the expected store to those found. The default is all, unchanged."""
    names = names or {name: name for name in expected.fields}
    assert column(found, "length") == column(expected, "length")
    for mine, theirs in zip(column(found, "id"), column(expected, "id"), strict=True):
        for name, new in names.items():
            for prefix in ("", "next_"):
                [values] = found.read(mine, [prefix + new]).values()
                [wanted] = expected.read(theirs, [prefix + name]).values()
                assert np.ma.isMaskedArray(values) == np.ma.isMaskedArray(wanted)
                if wanted.dtype == object:
                    assert values.tolist() == wanted.tolist()
                else:
                    assert_identical(np.asarray(values), wanted)
