import json

from typer.testing import CliRunner

from rollstore.cli.app import app
from tests.support import episode, episodes


def test_each_command_says_what_it_did(work):
    def run(command, *arguments, status=0):
        result = CliRunner().invoke(app, [command, str(work.path), *arguments])
        assert result.exit_code == status, result.output
        return result.output

    work.read(episodes(2, 2, 2))
    assert run("quarantine") == "Nothing is set aside.\n"
    work.save("bad.pkl", b"\x80\x04")
    work.read([episode(3, 2), episode(4, 1) | {"rewards": [float("nan")]}], name="more.pkl")
    assert run("tag", "start", "1") == "'start' names version 1.\n"
    assert run("exclude", "0-1", "--reason", "wobbly").startswith(
        "Committed version 3, which leaves"
    )
    assert run("restore", "2,3") == "Nothing changed: version 3 already serves them.\n"
    assert "no episode with the id" in run("exclude", "3-99999999999", status=1)
    assert "a range like 5-9" in run("exclude", "first", status=2)
    assert "with a unit" in run("gc", "--grace", "7", status=2)
    assert "excluded     2, listed by" in run("info")

    listed = run("quarantine")
    assert all(words in listed for words in ("bad.pkl: ", "finite check", "1 of log.pkl: wobbly"))
    assert [len(each) for each in json.loads(run("quarantine", "--json")).values()] == [1, 1, 2]
    assert run("diff", "start").splitlines() == [
        "From version 1 to 3:",
        "  added     1 episode: 3",
        "  excluded  2 episodes: 0-1",
        "  sources   'bad.pkl', 'more.pkl'",
    ]
    assert json.loads(run("restore", "0", "--json")) == {"version": 4, "committed": True}
    assert run("compact") == "Committed version 5, with 1 part in place of 2.\n"
    assert run("rollback", "4") == "Committed version 6, which is just like 4.\n"
    assert run("gc", "--grace", "0", "--dry-run").startswith("Would remove 4 versions")
    assert run("gc", "--grace", "0", "--keep", "2").startswith("Removed 3 versions")
    rows = [line.split("  ")[-1].strip() for line in run("versions").splitlines()]
    assert rows == ["tags", "start", *["(removed by gc)"] * 3, "4", "4"]
    assert "no longer names" in run("tag", "start", "--remove")
    assert "removed by gc" in run("rollback", "2", status=1)
    assert "no version 0" in run("tag", "zero", "0", status=1)
