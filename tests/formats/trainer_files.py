"""A store that was kept up, and what a trainer that mixes it with `1/store` saves.

`python -m tests.formats.trainer_files FOLDER` wrote `kept`, `pickles.pkl` and `trainer-states.pt`
in `0.1.0` with that release.
"""

import pickle
import shutil
import sys
import tempfile
from pathlib import Path

import pyarrow.compute as pc
import torch

import rollstore
from rollstore import loaders, upkeep
from rollstore.loaders.lightning import SegmentDataModule
from tests.formats.contents import RECIPE, episode


def write_log(folder, numbers):
    (folder / "run.pkl").write_bytes(pickle.dumps(list(map(episode, numbers)), 4))


def write_store(path, logs):
    """From a log that grew and from a writer. It is compacted after an exclusion."""
    (recipe := logs / ".recipe.toml").write_text(RECIPE)
    for count in (2, 5):
        write_log(logs, range(count))
        rollstore.ingest(logs, path, recipe=recipe)
    with rollstore.writer(path) as writer:
        writer.add(episode(5))
    upkeep.exclude(path, [1], reason="it slipped")
    upkeep.compact(path)
    upkeep.tag(path, "compacted")
    upkeep.gc(path, grace=0)


def mixture(paths):
    fields = ["action", "next_observation", loaders.NStep(2, 0.9), loaders.ReturnToGo()]
    options = {"fields": fields, "pad": "both", "fill": "edge", "rank": 1, "world_size": 2}
    stores = list(map(rollstore.open, paths))
    return loaders.SegmentLoader(stores, 3, 4, seed=2, sampler=loaders.Mixture([1, 3]), **options)


def data_module(paths):
    return SegmentDataModule(str(paths[0]), 2, 3, seed=4, pad="after")


def normalizer(store):
    return loaders.Normalizer(store, {"observation.state": "standard", "action": "minmax"})


def whole_objects(paths):
    store = rollstore.open(paths[0])
    chosen = store.select(ids=[0, 2, 3, 4]).select(where=pc.field("length") > 2, fraction=0.7)
    loader = loaders.SegmentLoader(chosen, 2, 3, sampler=loaders.Epoch(), offsets={"action": [1]})
    dataset = loaders.SegmentDataset(store, 2, fields=["action", loaders.Goal()], transform=dict)
    dataset.set_epoch(3)
    data = data_module(paths)
    next(loader), next(mixed := mixture(paths)), next(iter(data.train_dataloader()))
    return {"chosen": chosen, "loaders": [loader, mixed], "dataset": dataset, "data": data}


def served_by(objects):
    """What these objects give next, as lists."""
    data = objects["data"]
    batches = [next(loader) for loader in objects["loaders"] for _ in range(4)]
    batches += [objects["dataset"][3], next(data.train_loader), *data.val_dataloader()]
    return [objects["chosen"].episodes["id"].to_pylist(), *map(as_lists, batches)]


def as_lists(batch):
    return {name: values.tolist() for name, values in batch.items()}


def dump(objects, file, paths):
    """A pickle holds each store's absolute path. This one holds its number in `paths` instead."""
    numbers = {str(path): number for number, path in enumerate(paths)}

    class Pickler(pickle.Pickler):
        def persistent_id(self, value):
            return numbers.get(value) if isinstance(value, str) else None

    Pickler(file, 4).dump(objects)


def load(file, paths):
    class Unpickler(pickle.Unpickler):
        def persistent_load(self, number):
            return str(paths[number])

    return Unpickler(file).load()


def copy_stores(kept, folder):
    first = Path(__file__).with_name("1") / "store"
    return [shutil.copytree(each, folder / each.name) for each in (kept, first)]


def write_trainer_files(folder, paths):
    objects = whole_objects(paths)
    with (folder / "pickles.pkl").open("wb") as file:
        dump(objects, file, paths)
    scaling = normalizer(rollstore.open(paths[0]))
    states = {
        "mixture": objects["loaders"][1].state_dict(),
        "data": objects["data"].state_dict(),
        "normalizer": scaling.state_dict(),
        "normalized": scaling.normalize("action", torch.tensor([0.0, 250.0])),
    }
    torch.save(states | {"served": served_by(objects)}, folder / "trainer-states.pt")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        write_store(kept := Path(sys.argv[1], "kept"), Path(scratch))
        write_trainer_files(kept.parent, copy_stores(kept, Path(scratch)))
