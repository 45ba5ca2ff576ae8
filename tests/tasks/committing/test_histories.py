"""Whatever happens to a folder of logs, no step that was ever ingested is lost or stored twice."""

from collections import Counter

from hypothesis import example, given, settings
from hypothesis import strategies as st

from rollstore.upkeep import verify
from tests.support import episodes, flat, rows

RECIPES = ["", "cut.time_limit = 99", 'checks.unfinished = "off"', "split.val = 0.5"]
EVENTS = st.tuples(
    st.sampled_from(["grow", "grow", "grow", "move", "copy", "delete", "recipe"]),
    st.integers(0, 2),
    st.integers(1, 7),
)


@settings(max_examples=30)
@example(events=[("grow", 0, 7), ("grow", 0, 7), ("recipe", 0, 1), ("grow", 0, 1)], ring=True)
@given(events=st.lists(EVENTS, min_size=2, max_size=9), ring=st.booleans())
def test_random_histories(fresh, events, ring):
    work, seen = fresh(), set()
    streams = [flat(episodes(*[3, 5, 2, 4] * 6, first=100 * n), twin=True) for n in range(3)]
    names, stops = [f"{n}.pkl" for n in range(3)], [0, 0, 0]
    for number, (event, which, amount) in enumerate([("grow", 0, 4), *events]):
        path = work.logs / names[which]
        if event == "grow":
            stops[which] += amount
            held = rows(streams[which], max(stops[which] - 14, 0) if ring else 0, stops[which])
            work.save(names[which], held)
            seen.update(held["actions"].tolist())
        elif event == "move" and path.exists():
            names[which] = f"moved{number}.pkl"
            path.rename(work.logs / names[which])
        elif event == "copy" and path.exists():
            work.save(f"copy{number}.pkl", path.read_bytes())
        elif event == "delete":
            path.unlink(missing_ok=True)
        work.ingest(RECIPES[amount % 4] if event == "recipe" else None)

        store = work.store
        stored = Counter(a for i in work.column("id") for a in store.read(i, ["action"])["action"])
        assert stored.keys() == seen
        assert len(set(work.column("digest"))) == len(store)
        assert max(stored.values()) == 1
    assert not work.ingest()["committed"]
    assert verify(work.path)["problems"] == []
