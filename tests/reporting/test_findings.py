import re

import pytest

import rollstore
from rollstore import upkeep
from rollstore.reporting import findings
from tests.reporting.pages import demonstrations, page_of, words
from tests.support import episodes


def close_up(page, number):
    return re.search(rf'<article[^>]* id="episode-{number}".*?</article>', page, re.DOTALL)[0]


def test_findings_lead_to_their_steps_with_what_is_flagged_first(work):
    log = demonstrations()
    log[9]["action"] = log[1]["action"] + 1e-5
    work.save("a.pkl", log)
    work.ingest("[split]\nval = 0.5\n")
    assert work.column("split")[1] != work.column("split")[9]
    page = page_of(work.path, work.folder, ids=[0])

    told = words(page, "findings")
    assert "4 of 12 episodes stand out." in told
    assert re.search(rf"rollstore exclude {work.path} [\d,]{{5}} --reason audit", told)
    assert set(re.findall(r'href="#(.*?)"', page)) <= set(re.findall(r' id="(.*?)"', page))
    assert 'href="#episode-9"' in close_up(page, 1)
    spiked, black = close_up(page, 3), close_up(page, 5)
    assert 'id="episode-3-1" data-step="201"' in spiked
    assert re.findall(r'"name">\[(\d+)\]', spiked) == list(map(str, [12, *range(12), 13]))
    assert spiked.count("<rect") == 14
    assert re.findall(r'<figcaption><span class="name">(\w+)', black) == ["wrist", "observation"]
    assert re.findall(r'data-step="(\d+)" class="marked"', black) == ["77"]


def test_a_large_store_is_sampled_and_a_long_list_is_cut(work, monkeypatch):
    work.save("a.pkl", demonstrations())
    work.ingest()
    monkeypatch.setattr(findings, "_BUDGET", 4e6)
    monkeypatch.setattr(findings, "_LISTED", 1)
    told = words(page_of(work.path, work.folder, ids=[3, 5]), "findings")
    assert "2 of 6 episodes stand out in a sample." in told
    assert "only 6 of the 12 episodes were audited" in told
    assert "Not shown: 1 more episode." in told


def test_ids_are_checked_and_may_be_excluded(work):
    work.read(episodes(*[4] * 5))
    upkeep.exclude(work.path, [2], reason="a slip")
    page = page_of(work.path, work.folder, ids=[4, 2, 4])
    assert "Nothing stands out among 4 episodes." in words(page, "findings")
    assert re.findall(r'<article[^>]* id="episode-(\d+)', page) == ["4", "2"]
    assert "excluded a slip" in words(page, "close-ups")
    for ids, cause in [
        ([1, 7, 10**30], "no episode with id 7, 10+. Its ids lie from 0 to 4"),
        (range(10**15), "at most 24 episodes"),
        ("1,2", "must be a list"),
        ([1.5], "must be a whole number"),
    ]:
        with pytest.raises(rollstore.RollstoreError, match=cause):
            page_of(work.path, work.folder, ids=ids)
