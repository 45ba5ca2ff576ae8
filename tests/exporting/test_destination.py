"""An export appears whole or not at all, and harms nothing."""

import os
import signal
import threading
from itertools import count
from pathlib import Path

import pytest

import rollstore
from rollstore.progress import Meter
from tests.exporting.stores import FORMATS, pixels, steps, stored, varied
from tests.support import flip_bit, python

every_format = pytest.mark.parametrize("format", FORMATS)


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    return varied(tmp_path_factory.mktemp("plain"))


@pytest.fixture
def interruptible():
    """A shell's background jobs ignore Ctrl-C."""
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, before)


def tree(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


def refused(words, store, out, format="npz", **options):
    with pytest.raises(rollstore.RollstoreError, match=words):
        rollstore.export(store, out, format=format, **options)


@every_format
def test_it_replaces_only_when_asked(store, tmp_path, format):
    out = tmp_path / "a/b/out"
    rollstore.export(store, out, format=format)
    before = tree(tmp_path)
    refused("exists.*--overwrite", store, out, format)
    assert tree(tmp_path) == before
    rollstore.export(store.select(ids=[2]), out, format=format, overwrite=True)
    assert os.listdir(out.parent) == ["out"]
    rollstore.ingest(out, tmp_path / "again")
    assert rollstore.open(tmp_path / "again").num_steps == 7


@every_format
def test_a_folder_of_other_things_is_never_replaced(store, tmp_path, format):
    out = tmp_path / "out"
    out.mkdir()
    rollstore.export(store, out, format=format, overwrite=True)
    rollstore.export(store, out, format=format if out.is_dir() else "zarr2", overwrite=True)
    (out / "notes.txt").write_text("mine")
    before = tree(tmp_path)
    refused("never replaced", store, out, format, overwrite=True)
    assert tree(tmp_path) == before


def test_the_store_is_never_touched(tmp_path):
    varied(tmp_path)
    (tmp_path / "link").symlink_to("store")
    before = tree(tmp_path)
    for out in (".", "store", "store/parts/new", "link/versions/00000001.json"):
        refused("would change the store", tmp_path / "store", tmp_path / out, overwrite=True)
    assert tree(tmp_path) == before


def test_bad_arguments(store, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    refused("is a URL", store, "file:///out.npz")
    refused("must be a path", store, "")
    refused("must be a path", store, None)
    refused("format must be one of", store, "out", "csv")
    refused("nothing to export", store.select(ids=[]), "out")
    refused("no store", "nowhere", "out")
    assert os.listdir() == []
    Path("file").touch()
    refused("Cannot write", store, "file/out")
    Path("dangling").symlink_to("gone")
    refused("exists", store, "dangling")
    os.mkfifo("pipe")
    refused("never replaced", store, "pipe", overwrite=True)


@every_format
@pytest.mark.usefixtures("interruptible")
def test_ctrl_c_leaves_what_was_there(store, tmp_path, monkeypatch, format):
    def interrupt(self, amount):
        if next(calls) == 1:
            signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)

    rollstore.export(store, tmp_path / "out", format=format)
    before = tree(tmp_path)
    monkeypatch.setattr(Meter, "advance", interrupt)
    for out in ("out", "new/folder/out"):
        calls = count()
        with pytest.raises(KeyboardInterrupt):
            rollstore.export(store, tmp_path / out, format=format, overwrite=True)
    assert tree(tmp_path) == before


def test_a_failed_swap_puts_the_old_folder_back(store, tmp_path, monkeypatch):
    def fail(self, target):
        raise OSError(5, "")

    rollstore.export(store, tmp_path / "out", format="zarr2")
    before = tree(tmp_path)
    monkeypatch.setattr(Path, "replace", fail)
    refused("Input/output", store.select(ids=[0]), tmp_path / "out", "zarr2", overwrite=True)
    assert tree(tmp_path) == before


def test_it_holds_a_lease_and_yields_to_a_rival(tmp_path, monkeypatch):
    def meanwhile(self, amount):
        [lease] = os.listdir(tmp_path / "store/leases")
        (tmp_path / "out").write_text(lease)

    store = varied(tmp_path)
    monkeypatch.setattr(Meter, "advance", meanwhile)
    refused("exists", store, tmp_path / "out")
    assert (tmp_path / "out").read_text().startswith("reader-2-")
    assert os.listdir(tmp_path / "store/leases") == []


def test_damage_is_an_error(tmp_path):
    store = varied(tmp_path)
    flip_bit(next(tmp_path.glob("store/parts/*/data/observation/c*")), 5)
    refused("damaged", store, tmp_path / "out")
    assert sorted(os.listdir(tmp_path)) == ["recipe.toml", "store"]


FULL_DISK = """
import resource, sys, rollstore.cli.app
assert "h5py" not in sys.modules
resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, 20_000))
for format in sys.argv[1:]:
    try:
        rollstore.export("store", "new/out", format=format)
    except rollstore.RollstoreError as error:
        print(error)
print({"gymnasium", "minari", "prefect", "torch", "zarr"} & sys.modules.keys())
"""


def test_a_full_disk_is_explained_and_nothing_heavy_is_imported(tmp_path):
    stored(tmp_path, [steps(n, 9, observation=pixels(n, 10)) for n in range(3)])
    result = python("-c", FULL_DISK, *FORMATS, cwd=tmp_path)
    assert (result.returncode, result.stderr) == (0, "")
    assert result.stdout.count("File too large. Check the path, the free space") == 4
    assert result.stdout.endswith("set()\n")
    assert sorted(os.listdir(tmp_path)) == ["recipe.toml", "store"]
