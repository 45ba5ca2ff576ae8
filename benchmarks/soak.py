"""Run `serve`, capped writers, refreshing trainers, `compact` and `gc` on one store, with kills.

    python benchmarks/soak.py --versions 2000

One writer and one trainer are never killed, so that a leak would show. It exits with 1 if a process
fails, an episode is not accounted for, or a measure grows. It needs Linux, for /proc.
"""

import argparse
import json
import multiprocessing
import os
import random
import signal
import socket
import subprocess
import sys
import tempfile
import time
import urllib.request
from collections import Counter, defaultdict
from contextlib import suppress
from datetime import datetime
from pathlib import Path
from statistics import median

import numpy as np
from soak_workers import CAP, episode, maintain, note, train, write

import rollstore
from rollstore import upkeep

MOST_GROWTH = 1.3  # From the second quarter of the run to the last.
SECONDS_BETWEEN_KILLS, SECONDS_BETWEEN_LOGS = 5, 10
# A killed process's lease keeps its data for 10 minutes. Days are played in minutes here, so every
# process starts with shorter leases.
SHORT_LEASES = """
from rollstore.storage.retention import leases
leases.RENEW_SECONDS, leases.LAPSE_SECONDS = 3, 30
"""
# Its size swings fivefold with the leases that kills leave behind. A leak raises its lowest points.
STORE = "Store less manifests, at its least (MB)"
WORKERS = {"steady writer": write, "steady trainer": train}
VICTIMS = {"writer": write, "trainer": train, "upkeep": maintain}


class Processes:
    """All that runs beside this script."""

    def __init__(self, folder):
        self._folder, self.kills = folder, Counter()
        self._context = multiprocessing.get_context("forkserver")
        self._context.set_forkserver_preload(["soak_workers"])
        with socket.create_server(("127.0.0.1", 0)) as free:
            self._port = free.getsockname()[1]
        self._workers = {name: self._start(name) for name in WORKERS | VICTIMS}
        self._serve = self._start_serve()

    def _start(self, name):
        process = self._context.Process(target=(WORKERS | VICTIMS)[name], args=[self._folder])
        process.start()
        return process

    def _start_serve(self):
        command = [sys.executable, "-m", "rollstore", "serve", "logs", "--into", "store"]
        options = ["--every", "20s", "--settle", "0", "--port", str(self._port)]
        with (self._folder / "serve.log").open("a") as log:
            streams = {"stdout": log, "stderr": log}
            return subprocess.Popen(
                [*command, *options], cwd=self._folder, process_group=0, **streams
            )

    def require_alive(self):
        dead = [name for name, process in self._workers.items() if not process.is_alive()]
        if dead or self._serve.poll() is not None:
            raise SystemExit(f"FAILED: {dead or 'serve'} ended without being killed.")

    def kill_one(self):
        name = random.choices([*VICTIMS, "ingest run"], [4, 4, 4, 1])[0]
        if name in VICTIMS:
            self._workers[name].kill()
            self._workers[name].join()
            self._workers[name] = self._start(name)
            self.kills[name] += 1
        for pid in self._runs() if name not in VICTIMS else ():
            with suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)
                self.kills[name] += 1

    def kill_serve(self):
        self._end_serve(signal.SIGKILL)
        self._serve = self._start_serve()
        self.kills["serve"] += 1

    def _end_serve(self, how):
        with suppress(ProcessLookupError):
            os.killpg(self._serve.pid, how)
        self._serve.wait()
        with suppress(OSError):  # Its Prefect server follows it, and then the port is free.
            while socket.create_connection(("127.0.0.1", self._port)).close() is None:
                time.sleep(0.5)

    def _runs(self):
        """The processes of the flow runs that `serve` has started."""
        return [
            pid
            for pid in children_of(self._serve.pid)
            if not any(word in read(f"/proc/{pid}/cmdline") for word in ("child_server", "tracker"))
        ]

    def measures(self):
        lasting = {name: self._workers[name].pid for name in WORKERS} | {"serve": self._serve.pid}
        for name, pid in lasting.items():
            kilobytes = read(f"/proc/{pid}/status").partition("RssAnon:")[2].split()[0]
            yield f"Memory of {name} (MB)", int(kilobytes) / 1000
            yield f"Descriptors of {name}", len(os.listdir(f"/proc/{pid}/fd"))

    def ingest_runs(self):
        """When each run that completed began, and its seconds."""
        query = {"flow_runs": {"state": {"type": {"any_": ["COMPLETED"]}}}}
        url, kind = f"http://127.0.0.1:{self._port}/api/flow_runs/filter", "application/json"
        request = urllib.request.Request(url, json.dumps(query).encode(), {"Content-Type": kind})
        with urllib.request.urlopen(request) as reply:
            return [
                (datetime.fromisoformat(run["start_time"]).timestamp(), run["total_run_time"])
                for run in json.load(reply)
            ]

    def stop_workers(self):
        for process in self._workers.values():
            process.kill()
            process.join()

    def stop(self):
        self.stop_workers()
        self._end_serve(signal.SIGKILL)


def read(path):
    with suppress(OSError):
        return Path(path).read_text()
    return ""


def children_of(pid):
    lists = (read(path) for path in Path(f"/proc/{pid}/task").glob("*/children"))
    return [int(child) for each in lists for child in each.split()]


def megabytes(*folders):
    total = 0
    for root, _, names in (entry for folder in folders for entry in os.walk(folder)):
        for name in names:
            with suppress(FileNotFoundError):
                total += os.stat(f"{root}/{name}").st_size
    return total / 1e6


class Accounts:
    """Every episode that the store has ever served, as seen from outside."""

    def __init__(self, path):
        self._path, self.serials, self.version = path, {}, 0

    def look(self):
        store = rollstore.open(self._path)
        ids, serials = (store.episodes[name].to_pylist() for name in ("id", "meta.serial"))
        for number, serial in zip(ids, serials, strict=True):
            assert self.serials.setdefault(number, serial) == serial, f"Id {number} has changed."
        assert len(self.serials) == ids[-1] + 1, "An id was given to no episode that was seen."
        assert ids == list(range(ids[0], ids[-1] + 1)), "One left that was not the oldest."
        assert len(ids) >= min(CAP, len(self.serials)), "One left while there was room."
        self.version = store.version

    def lacks(self, acknowledged):
        assert len(set(self.serials.values())) == len(self.serials), "One was stored twice."
        return set(acknowledged) - set(self.serials.values())


def save_log(folder, serial):
    np.savez(folder / "draft.npz", **episode(serial))
    (folder / "draft.npz").rename(folder / "logs" / f"{serial}.npz")
    note(folder, "acknowledged", serial)


def notes_in(folder):
    found = defaultdict(list)
    for line in (folder / "notes").read_text().splitlines():
        when, kind, value = line.split("\t")
        found[kind].append((float(when), float(value)))
    return found


def soak(folder, processes, accounts, versions):
    store, logs, last_log = folder / "store", 1, time.time()
    while accounts.version < versions:
        time.sleep(pause := random.uniform(0.5, 1.5))
        processes.require_alive()
        accounts.look()
        if time.time() - last_log > SECONDS_BETWEEN_LOGS:
            save_log(folder, logs)
            logs, last_log = logs + 1, time.time()
        sizes = {
            "Cache (MB)": megabytes(folder / "cache"),
            STORE: megabytes(store / "parts", store / "catalog"),
        }
        for kind, value in [*processes.measures(), *sizes.items()]:
            note(folder, kind, value)
        if random.random() < pause / SECONDS_BETWEEN_KILLS:
            processes.kill_one()
        if accounts.version > versions / 8 and not processes.kills["serve"]:
            processes.kill_serve()


def show_growth(notes, began, ended):
    """Print each measure's median in each quarter, and give those that have grown."""
    print(f"{'Median in each quarter':40}{'1':>9}{'2':>9}{'3':>9}{'4':>9}")
    grown = []
    for kind, values in sorted(notes.items()):
        quarters = defaultdict(list)
        for when, value in values:
            quarters[int(4 * (when - began) / (ended - began))].append(value)
        level_of = min if kind == STORE else median
        levels = [level_of(quarters[quarter] or [np.nan]) for quarter in range(4)]
        print(f"{kind:40}{''.join(f'{each:9.1f}' for each in levels)}")
        if not levels[3] <= MOST_GROWTH * levels[1]:
            grown.append(kind)
    return grown


def main(folder, versions):
    (folder / "logs").mkdir()
    (folder / "sitecustomize.py").write_text(SHORT_LEASES)
    for name in [name for name in os.environ if name.startswith("PREFECT_")]:
        del os.environ[name]
    paths = [folder, Path(__file__).parent, Path(rollstore.__file__).parents[1]]
    os.environ.update(
        PYTHONPATH=os.pathsep.join(map(str, paths)),
        PREFECT_HOME=str(folder / "prefect"),
        ROLLSTORE_CACHE=str(folder / "cache"),
    )
    save_log(folder, 0)
    rollstore.ingest(folder / "logs", folder / "store")
    began, accounts, processes = time.time(), Accounts(folder / "store"), Processes(folder)
    try:
        soak(folder, processes, accounts, versions)
        ended = time.time()
        processes.stop_workers()
        notes = notes_in(folder)
        acknowledged = [int(serial) for _, serial in notes.pop("acknowledged")]
        while accounts.lacks(acknowledged) and time.time() < ended + 180:  # For the last logs.
            time.sleep(1)
            accounts.look()
        notes["A scheduled ingest run (s)"] = processes.ingest_runs()
    finally:
        processes.stop()
    grown = show_growth(notes, began, ended)
    lacking, problems = accounts.lacks(acknowledged), upkeep.verify(folder / "store")["problems"]
    print(f"{accounts.version:,} versions in {(ended - began) / 60:.0f} minutes.")
    print(f"Their manifests take {megabytes(folder / 'store' / 'versions'):.1f} MB.")
    print(f"Kills: {dict(processes.kills)}")
    print(f"Acknowledged episodes: {len(acknowledged):,}. Not accounted for: {sorted(lacking)}")
    print(f"Damage: {problems}\nGrown: {grown}")
    return bool(lacking or problems or grown)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--versions", type=int, default=2000)
    parser.add_argument("--keep", type=Path, help="An empty folder to work in, which is kept.")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        sys.exit(main((arguments.keep or Path(scratch)).resolve(), arguments.versions))
