import multiprocessing
import os
import pickle
import socket
import subprocess
import sys
import tempfile
import urllib.request

import numpy as np
import pytest
from hypothesis import HealthCheck, settings

import rollstore
from tests.support import free_port, wait_for

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=60,
    suppress_health_check=[HealthCheck.too_slow, HealthCheck.function_scoped_fixture],
)
settings.load_profile("seeded")
multiprocessing.get_start_method()  # Settles it, or importing TorchRL would change it.
# Prefect reads these once, when a test module first imports it.
os.environ.update(DO_NOT_TRACK="1", PREFECT_HOME=(_HOME := tempfile.TemporaryDirectory()).name)


@pytest.fixture(autouse=True, scope="session")
def _isolated_homes(tmp_path_factory):
    """No test touches the developer's cache, Prefect home, Prefect server or AWS account."""
    with pytest.MonkeyPatch.context() as patch, socket.socket() as nowhere:
        for name in [name for name in os.environ if name.startswith(("PREFECT_", "AWS_"))]:
            patch.delenv(name)
        nowhere.bind(("127.0.0.1", 0))  # And not listening, so that an S3 call by mistake fails.
        aws = {
            "ENDPOINT_URL": f"http://127.0.0.1:{nowhere.getsockname()[1]}",
            **dict.fromkeys(["ACCESS_KEY_ID", "SECRET_ACCESS_KEY"], "testing"),
            **dict.fromkeys(["CONFIG_FILE", "SHARED_CREDENTIALS_FILE"], os.devnull),
            "DEFAULT_REGION": "us-east-1",
            "EC2_METADATA_DISABLED": "true",
            "REQUEST_CHECKSUM_CALCULATION": "when_required",
        }
        for name, value in aws.items():
            patch.setenv(f"AWS_{name}", value)
        patch.setenv("NO_PROXY", "127.0.0.1")
        patch.setenv("ROLLSTORE_CACHE", str(tmp_path_factory.mktemp("cache")))
        patch.setenv("PREFECT_HOME", str(tmp_path_factory.mktemp("prefect")))
        yield


class Workspace:
    """A folder of logs and a store beside it."""

    def __init__(self, folder):
        self.folder, self.logs, self.path = folder, folder / "logs", folder / "store"
        self.logs.mkdir()
        self._clock = 10**18

    def save(self, name, log, compressed=False):
        path = self.logs / name
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("wb") as file:
            if isinstance(log, bytes):
                file.write(log)
            elif name.endswith(".npz"):
                (np.savez_compressed if compressed else np.savez)(file, **log)
            else:
                pickle.dump(log, file)
        self._clock += 10**9  # Two saves can fall within one tick of the file system's clock.
        os.utime(path, ns=(self._clock, self._clock))
        return path

    def recipe(self, text):
        if text is not None:
            (self.folder / "recipe.toml").write_text(text)
            return self.folder / "recipe.toml"
        return None

    def ingest(self, recipe=None, **options):
        """Every ingestion in the tests also checks that the counts add up."""
        before = len(self.store) if (self.path / "versions").exists() else 0
        summary = rollstore.ingest(self.logs, self.path, recipe=self.recipe(recipe), **options)
        rows, episodes = summary["rows"], summary["episodes"]
        assert rows["read"] == sum(rows.values()) - rows["read"]
        assert len(self.store) == before + episodes["added"] - episodes["removed"]
        return summary

    def read(self, log, recipe=None, name="log.pkl"):
        """Ingest one log, keep the summary, and give its episodes."""
        path, first = self.save(name, log), not self.path.exists()
        self.summary = self.ingest(recipe)
        if first:
            self._check_printed_recipe(path, recipe)
        return list(map(self.store.read, self.column("id")))

    def _check_printed_recipe(self, path, recipe):
        """Every log in the tests also checks that `inspect` can spell out how it was read."""
        [report] = rollstore.inspect(path, recipe=self.recipe(recipe))["sources"]
        if report["recipe_toml"] is not None:
            [again] = rollstore.inspect(path, recipe=self.recipe(report["recipe_toml"]))["sources"]
            for key in ("reason", "lengths", "endings", "fields", "rows"):
                assert again[key] == report[key]

    def refusal(self, log, recipe=None, name="log.pkl"):
        self.save(name, log)
        with pytest.raises(rollstore.IngestError) as caught:
            self.ingest(recipe)
        [source] = caught.value.summary["sources"]
        assert source["status"] == "refused"
        assert "a bug in rollstore" not in source["reason"]
        return source["reason"]

    @property
    def store(self):
        return rollstore.open(self.path)

    @property
    def warnings(self):
        return "\n".join(self.summary["warnings"])

    def column(self, name):
        return self.store.episodes[name].to_pylist()


@pytest.fixture
def work(tmp_path):
    return Workspace(tmp_path)


@pytest.fixture
def cache(tmp_path, monkeypatch):
    """A cache folder of the test's own."""
    monkeypatch.setenv("ROLLSTORE_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture
def fresh(tmp_path_factory):
    """Makes a new workspace on each call, for tests that Hypothesis repeats."""
    return lambda: Workspace(tmp_path_factory.mktemp("work"))


@pytest.fixture(scope="session")
def prefect_api(tmp_path_factory):
    """The address of a real Prefect server on loopback."""
    port = free_port()
    command = [sys.executable, "-m", "prefect", "server", "start", "--no-ui", "--analytics-off"]
    server = subprocess.Popen(
        [*command, "--host", "127.0.0.1", "--port", str(port)],
        env={
            **os.environ,
            "PREFECT_HOME": str(tmp_path_factory.mktemp("server")),
            "PREFECT_SERVER_ANALYTICS_ENABLED": "false",
            "DO_NOT_TRACK": "1",
        },
        stdin=subprocess.DEVNULL,
        stdout=subprocess.DEVNULL,
    )
    url = f"http://127.0.0.1:{port}/api"
    try:
        wait_for(lambda: urllib.request.urlopen(f"{url}/health", timeout=5).read())
        yield url
    finally:
        server.terminate()
        server.wait(30)
