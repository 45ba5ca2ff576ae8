import json

import pytest

import rollstore
from rollstore import upkeep
from tests.support import cli, episodes, python


@pytest.fixture
def path(work):
    work.read(episodes(3))
    return work.path


def test_the_command_makes_folders_and_replaces_its_own_report(work, path):
    work.save("more.pkl", episodes(4, first=1))
    work.ingest()
    out = rollstore.report(path, work.folder / "new" / "report.html")
    assert "<span>version 2</span>" in out.read_text()
    result = cli("report", path, "--version", "1", "--ids", "0", "--json", cwd=out.parent)
    assert json.loads(result.stdout) == {"path": str(out)}
    assert "<span>version 1</span>" in out.read_text()
    assert ">requested<" in out.read_text()
    assert list(out.parent.iterdir()) == [out]
    assert list((path / "leases").iterdir()) == []


@pytest.mark.parametrize(
    ("out", "cause"),
    [
        ("logs/log.pkl", "is not a rollstore report"),
        ("logs", "is a folder"),
        ("store/report.html", "inside the store"),
        ("link/parts/report.html", "inside the store"),
        ("logs/log.pkl/report.html", "cannot be written"),
        ("", "must be a path"),
    ],
)
def test_a_bad_destination_is_refused(work, path, monkeypatch, out, cause):
    monkeypatch.chdir(work.folder)
    (work.folder / "link").symlink_to(path)
    before = {file: file.read_bytes() for file in work.folder.rglob("*") if file.is_file()}
    with pytest.raises(rollstore.RollstoreError, match=cause):
        rollstore.report(path, out)
    assert {file: file.read_bytes() for file in work.folder.rglob("*") if file.is_file()} == before


def test_a_version_that_gc_has_removed_is_refused_and_still_counted(work, path):
    old = work.store
    work.save("more.pkl", episodes(4, first=1))
    work.ingest()
    upkeep.gc(path, grace=0)
    with pytest.raises(rollstore.RollstoreError, match="removed by gc"):
        rollstore.report(old, work.folder / "report.html")
    assert ">expired<" in rollstore.report(path, work.folder / "report.html").read_text()


def test_other_commands_do_not_wait_for_the_plotting_library():
    code = "import sys, rollstore.cli.app; print({'jinja2', 'matplotlib'} & sys.modules.keys())"
    assert python("-c", code).stdout == "set()\n"
