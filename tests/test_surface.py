import re
import tomllib

import pytest

from tests.support import ROOT
from tests.surface import MODULES, surface

PINNED = tomllib.loads((ROOT / "tests/surface.toml").read_text())


@pytest.fixture(scope="module")
def current(tmp_path_factory):
    return surface(tmp_path_factory.mktemp("surface"))


def entries(table):
    return {(name, word) for name, words in table.items() for word in ["", *words]}


def test_nothing_that_was_released_has_gone_or_changed(current):
    assert entries(PINNED) - entries(current) == set()


def test_nothing_becomes_public_by_accident(current):
    """What is meant to be goes into surface.toml. A new argument needs a default."""
    assert entries(current) - entries(PINNED) == set()


def test_the_api_page_has_every_name_with_its_real_arguments():
    page = (ROOT / "docs/api.md").read_text()
    exported = [name for module in MODULES for name in PINNED[f"rollstore{module}"]]
    assert [name for name in exported if not re.search(rf"`{name}\b", page)] == []
    real = {
        (key[:-2].rpartition(".")[2], *(re.sub(r"^\d+:|=.*", "", word) for word in words))
        for key, words in PINNED.items()
        if key.endswith("()")
    }
    for name, listed in re.findall(r"`(\w+)\(([\w, *]*)\)`", page):
        arguments = re.findall(r"\w+", listed)
        if name not in ("help", "len", "next"):
            assert {(name, *arguments), (name, "self", *arguments)} & real, name
