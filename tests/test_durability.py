"""Real processes that die, run out of disk, or race."""

import errno
import itertools
import os
import resource
import signal
import sys

import pytest

import rollstore
from rollstore import upkeep
from rollstore.errors import StoreError
from rollstore.loaders import SegmentLoader, Sweep
from rollstore.storage.manifest import list_versions
from rollstore.upkeep import verify
from tests.crashes import OPERATIONS, Trial, random_kills, start
from tests.loaders.reference import PLACEMENTS
from tests.support import episode, episodes, flip_bit

_CHANGES = {"os.link", "os.remove", "os.rmdir", "os.rename", "os.utime"}
UNREACHED, EXPLAINED = 10, 11


def fail_at(step, fault, trial):
    """In a child: call `fault` just before the nth thing that it does to the store's files."""
    steps, store, sync = itertools.count(), str(trial.folder / "store"), os.fsync

    def count():
        if next(steps) == step:
            fault()

    def audit(event, arguments):
        creates = event == "open" and arguments[2] & os.O_CREAT
        if (creates or event in _CHANGES) and str(arguments[0]).startswith(store):
            count()

    def fsync(descriptor):
        if os.readlink(f"/proc/self/fd/{descriptor}").endswith(
            ("store", "versions", ".tmp", ".parquet")
        ):
            count()
        sync(descriptor)

    sys.addaudithook(audit)
    os.fsync = fsync
    try:
        trial.run(trial.folder)
    except StoreError:
        os._exit(EXPLAINED)
    os._exit(UNREACHED if next(steps) <= step else 0)


def kill():
    os.kill(os.getpid(), signal.SIGKILL)


def fill_disk():
    raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))


@pytest.mark.parametrize(
    ("operation", "fault", "stride"),
    [("ingest", kill, 1), ("ingest", fill_disk, 1), ("compact", kill, 2), ("gc", kill, 5)],
)
def test_a_fault_at_any_write_step_leaves_the_old_or_the_new_version(
    tmp_path, operation, fault, stride
):
    trial, left = Trial(tmp_path, operation), set()
    for step in itertools.count(0, stride):
        trial.reset()
        (child := start(fail_at, step, fault, trial)).join()
        if child.exitcode == UNREACHED:
            break
        assert child.exitcode in ((-9,) if fault is kill else (EXPLAINED, 0))
        left.add(trial.check())
    assert step > 20
    assert left == ({"old"} if operation == "gc" else {"old", "new"})


def test_a_write_that_the_system_cuts_short_is_an_error_and_not_a_version(tmp_path):
    trial = Trial(tmp_path, "ingest", steps=5000)

    def limited():
        resource.setrlimit(resource.RLIMIT_FSIZE, (4000, 4000))
        fail_at(-1, None, trial)

    trial.reset()
    (child := start(limited)).join()
    assert (child.exitcode, trial.check()) == (EXPLAINED, "old")


def test_random_kills():
    assert random_kills(6).total() == 6


def race(logs, store):
    """Eight processes, each with half of the same sixteen files. Gives their exit codes."""
    files = sorted(logs.iterdir())
    shares = [[files[(2 * first + i) % 16] for i in range(8)] for first in range(8)]
    children = [start(rollstore.ingest, share, store) for share in shares]
    for child in children:
        child.join()
    return [child.exitcode for child in children]


def assert_each_episode_once(path):
    store = rollstore.open(path)
    firsts = [int(store.read(i)["action"][0]) // 1000 for i in store.episodes["id"].to_pylist()]
    assert sorted(firsts) == list(range(17))
    assert list_versions(store._snapshot.backend) == list(range(1, store.version + 1))
    assert (store.version > 1, verify(path)["problems"]) == (True, [])


def save_overlapping(work):
    for number in range(16):
        work.save(f"{number}.pkl", [episode(number, 3), episode(number + 1, 3)])


def test_eight_processes_race_with_overlapping_sources(work):
    save_overlapping(work)
    assert race(work.logs, work.path) == [0] * 8
    assert_each_episode_once(work.path)


def test_ingestion_compaction_and_gc_race(work):
    save_overlapping(work)
    rollstore.ingest(work.logs / "0.pkl", work.path)

    def tidy():
        while True:
            OPERATIONS["compact"](work.folder)
            upkeep.gc(work.path, grace=0)

    keeper = start(tidy)
    try:
        assert (race(work.logs, work.path), keeper.is_alive()) == ([0] * 8, True)
    finally:
        keeper.kill()
        keeper.join()
    assert_each_episode_once(work.path)


HARMS = {
    "is missing": lambda path: path.unlink(),
    "bytes, not": lambda path: path.write_bytes(path.read_bytes()[:-3]),
    "fails its checksum": lambda path: flip_bit(path, 12),
}


@pytest.mark.parametrize("words", HARMS)
@pytest.mark.parametrize(
    "pattern", ["data/observation/c.0.0", "final/observation/c.0.0", "zarr.json"]
)
def test_damage_is_a_named_error_wherever_it_is_read(work, words, pattern):
    work.read(episodes(4, 5))
    [path] = work.path.glob(f"parts/*/{pattern}")
    HARMS[words](path)
    key = str(path.relative_to(work.path))
    assert [(p["object"], words in p["problem"]) for p in verify(work.path)["problems"]] == [
        (key, True)
    ]

    def load(placement):
        options = {"fields": ["next_observation"], "placement": placement, "sampler": Sweep()}
        return list(SegmentLoader(work.store, 4, 4, **options))

    reads = [
        lambda: work.store.read(0, ["next_observation"]),
        *(lambda p=p: load(p) for p in PLACEMENTS),
    ]
    for read in reads:
        with pytest.raises(rollstore.DamagedStoreError, match=words) as caught:
            read()
        assert caught.value.key == key
