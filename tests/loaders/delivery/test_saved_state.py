"""Ranks and checkpoints."""

import io
import pickle
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from torch.utils import _pytree as pytree

import rollstore
from rollstore.loaders import ByEpisode, Epoch, Goal, Prioritized, SegmentLoader, Sweep, VisitCount
from tests.loaders.reference import SAMPLERS, addresses, assert_same, name_of, take
from tests.support import episodes, python

FIELDS = ["action", Goal()]


def saved(loader):
    torch.save(loader.state_dict(), file := io.BytesIO())
    return torch.load(io.BytesIO(file.getvalue()), weights_only=True)


def train(loader, count):
    batches = []
    for _ in range(count):
        batches.append(batch := next(loader))
        if batch.weight is not None:
            loader.update_priorities(batch.episode, batch.start, batch["goal_distance"][:, 0])
    return batches


def real(*batches):
    """Batches end to end, without their filler."""
    joined = pytree.tree_map(lambda *tensors: torch.cat(tensors), *batches)
    return pytree.tree_map(lambda tensor: tensor[joined.episode >= 0], joined)


@pytest.mark.parametrize("prefetch", [0, 3])
@pytest.mark.parametrize("sampler", SAMPLERS, ids=name_of)
def test_a_state_resumes_exactly_at_any_batch(work, sampler, prefetch):
    work.read(episodes(7, 3, 12))

    def make():
        return SegmentLoader(work.store, 3, 3, fields=FIELDS, sampler=sampler, prefetch=prefetch)

    loader, states, batches = make(), [], []
    for _ in range(16):
        states.append(saved(loader))
        batches += train(loader, 1)
    for at in (0, 1, 5, 6, 9):
        for resumed in (make(), loader):
            resumed.load_state_dict(states[at])
            assert_same(train(resumed, 7), batches[at : at + 7])
    assert_same(train(pickle.loads(pickle.dumps(loader)), 4), train(loader, 4))


def test_a_loop_takes_up_the_rest_of_a_loaded_epoch(work):
    work.read(episodes(20))
    loader, resumed = (SegmentLoader(work.store, 1, 3, sampler=Epoch()) for _ in range(2))
    begun = addresses(loader, 2)
    resumed.load_state_dict(saved(loader))
    resumed.set_epoch(0)
    assert sorted(begun + addresses(resumed)) == sorted(addresses(resumed))


@pytest.mark.parametrize("sampler", SAMPLERS, ids=name_of)
def test_ranks_share_one_stream_and_can_resume_on_another_number(work, sampler):
    work.read(episodes(7, 3, 12, 9))

    def ranks(count):
        options = {"fields": FIELDS, "sampler": sampler, "world_size": count}
        return [SegmentLoader(work.store, 3, 6 // count, rank=r, **options) for r in range(count)]

    [single], two, three = ranks(1), ranks(2), ranks(3)
    for _ in range(3):
        assert_same(real(*map(next, two)), real(next(single)))
    for loader in three:
        loader.load_state_dict(saved(two[0]))
    for _ in range(8):
        assert_same(real(*map(next, three)), real(next(single)))


@pytest.mark.parametrize("sampler", [Epoch(), Sweep()], ids=name_of)
@pytest.mark.parametrize("windows", [10, 2])
def test_every_rank_gets_as_many_batches_and_filler_is_masked(work, sampler, windows):
    work.read(episodes(windows))
    loaders = [
        SegmentLoader(work.store, 1, 2, sampler=sampler, rank=r, world_size=3) for r in (0, 1, 2)
    ]
    epochs = [list(loader) for loader in loaders]
    assert {len(each) for each in [*epochs, *loaders]} == {-(-windows // 6)}
    assert len({tuple(len(batch.episode) for batch in epoch) for epoch in epochs}) == 1
    batches = [batch for epoch in epochs for batch in epoch]
    served = torch.cat([batch["action"][batch.mask] for batch in batches])
    assert sorted(served.tolist()) == list(range(1, windows + 1))
    assert all(torch.equal(batch.episode == -1, ~batch.mask[:, 0]) for batch in batches)
    assert not any(batch["action"][~batch.mask].any() for batch in batches)


RANK = """
import sys, torch, torch.distributed as dist, rollstore
from rollstore.loaders import SegmentLoader, VisitCount

rank, folder = int(sys.argv[1]), sys.argv[2]
make = lambda: SegmentLoader(rollstore.open(f"{folder}/store"), 3, 2, sampler=VisitCount())
loader, gathered = make(), []  # Before the group is set up, as under Lightning.
dist.init_process_group("gloo", f"file://{folder}/meeting", rank=rank, world_size=2)
for step in range(6):
    if step == 3:
        state = [loader.state_dict()]
        dist.broadcast_object_list(state)
        loader = make()
        loader.load_state_dict(state[0])
    both = [torch.zeros(2, 3, dtype=torch.int64) for _ in range(2)]
    dist.all_gather(both, next(loader)["action"])
    gathered.append(torch.cat(both).tolist())
dist.destroy_process_group()
print(gathered)
"""


def test_two_gloo_processes_build_one_cache_and_serve_the_stream_of_one(work, cache):
    work.read(episodes(7, 12))

    def run(rank):
        return python("-c", RANK, rank, work.folder, env={"GLOO_SOCKET_IFNAME": "lo"})

    with ThreadPoolExecutor(2) as pool:
        results = list(pool.map(run, range(2)))
    sizes = sorted(path.stat().st_size for path in cache.rglob("*.bin"))
    single = take(SegmentLoader(work.store, 3, 4, sampler=VisitCount()), 6)
    for result in results:
        assert result.returncode == 0, result.stderr
        assert result.stdout.splitlines()[-1] == str([b["action"].tolist() for b in single])
    assert sizes == [19, 19, 19 * 8, 19 * 8, 19 * 8]


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"seed": 1}, "seed = 0"),
        ({"batch_size": 3}, r"batch_size \* world_size = 2"),
        ({"length": 2}, "length = 3"),
        ({"pad": "after"}, "pad"),
        ({"sampler": ByEpisode([1, 3])}, "sampler = ByEpisode"),
    ],
)
def test_a_state_of_other_settings_is_refused(work, change, words):
    work.read(episodes(7, 8))
    settings = {"store": work.store, "length": 3, "batch_size": 2, "sampler": ByEpisode([1, 2])}
    with pytest.raises(rollstore.RollstoreError, match=words):
        SegmentLoader(**settings | change).load_state_dict(saved(SegmentLoader(**settings)))


def test_a_state_of_other_episodes_is_refused(work, fresh):
    work.read(episodes(7, 8))
    (other := fresh()).read(episodes(7, 8))
    state, first = saved(SegmentLoader(work.store, 3, 2)), work.store
    work.read(episodes(7, 8, 9))
    refusals = {
        r"open\(path, version=1\)": work.store,
        "same selection": first.select(ids=[0]),
        "another store": other.store,
    }
    for words, store in refusals.items():
        with pytest.raises(rollstore.RollstoreError, match=words):
            SegmentLoader(store, 3, 2).load_state_dict(state)
    with pytest.raises(rollstore.RollstoreError, match="not a loader's state"):
        SegmentLoader(first, 3, 2).load_state_dict({"loader": state})


def test_priorities_take_effect_at_once_in_every_placement(work):
    work.read(episodes(7, 12))
    found, expected = (
        train(SegmentLoader(work.store, 3, 4, fields=FIELDS, sampler=Prioritized(), placement=p), 9)
        for p in ("compressed", "mmap")
    )
    assert_same(found, expected)
