"""What gets imported at run time. The layers themselves are checked by `lint-imports`."""

import pytest

from tests.support import episodes, flat, python

REPORT = "import sys; print(sorted({'prefect', 'torch', 'zarr'} & sys.modules.keys()))"


@pytest.mark.parametrize(
    ("code", "heavy"),
    [
        (
            "import rollstore.cli.app; rollstore.ingest('logs', 's'); rollstore.open('s').read(0)",
            [],
        ),
        ("import rollstore.loaders", ["torch"]),
        ("import rollstore.flows", ["prefect"]),
    ],
)
def test_heavy_packages_are_imported_only_by_their_layer(work, code, heavy):
    work.save("a.pkl", episodes(2))
    work.save("b.npz", flat(episodes(3)))
    assert python("-c", f"{code}; {REPORT}", cwd=work.folder).stdout == f"{heavy}\n"


@pytest.mark.parametrize("command", ["--help", "info store"])
def test_light_commands_import_nothing_heavy(work, command):
    work.read(episodes(2))
    result = python("-X", "importtime", "-m", "rollstore", *command.split(), cwd=work.folder)
    imported = {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}
    assert (result.returncode, "typer" in imported) == (0, True)
    assert imported.isdisjoint({"prefect", "torch", "matplotlib", "zarr", "h5py", "numba"})
