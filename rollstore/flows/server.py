"""Making sure that a flow has a Prefect server to run against."""

import atexit
import http.client
import os
import socket
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import closing, contextmanager

from prefect import get_client
from prefect.settings import PREFECT_API_URL, PREFECT_HOME, get_current_settings, temporary_settings

from rollstore.errors import RollstoreError
from rollstore.flows import child_server
from rollstore.progress import meter

_STARTUP_SECONDS = 120  # A first start migrates a database, which is slow on a busy machine.
_USUAL_PORT = 4200
_TEMPORARY = {"PREFECT_SERVER_UI_ENABLED": "false"}
_SCHEDULING = {
    "PREFECT_SERVER_UI_API_URL": "/api",
    "PREFECT_SERVER_UI_SHOW_PROMOTIONAL_CONTENT": "false",
    # In memory, a restart would lose the lease that frees a dead run's slot.
    "PREFECT_SERVER_CONCURRENCY_LEASE_STORAGE": (
        "prefect.server.concurrency.lease_storage.filesystem"
    ),
    "PREFECT_SERVER_SERVICES_SCHEDULER_RECENT_DEPLOYMENTS_LOOP_SECONDS": "1",
}


@contextmanager
def prefect_server(scheduling: bool = False, port: int | None = None) -> Iterator[str]:
    """Use the configured server, or one on loopback that stops when Python exits.

    Only with `scheduling` does ours have a scheduler and a UI. Gives the UI's address.
    """
    remedy = "." if scheduling else ", or add --direct to run without Prefect."
    if url := PREFECT_API_URL.value():
        meter().begin("Connecting to Prefect")
        _require_reachable(url, remedy)
        address = get_current_settings().ui_url or url
    else:
        meter().begin("Starting a temporary Prefect server")
        with _listen(port if scheduling else 0) as listener:
            address = f"http://127.0.0.1:{listener.getsockname()[1]}"
            _start(listener, scheduling, remedy)
        url = f"{address}/api"
    with temporary_settings({PREFECT_API_URL: url}):
        yield address


def _listen(port: int | None) -> socket.socket:
    try:
        return socket.create_server(("127.0.0.1", _USUAL_PORT if port is None else port))
    except OSError as error:
        if port is None:
            return _listen(0)
        raise RollstoreError(
            f"Port {port} cannot be used: {error.strerror}. Choose another."
        ) from None


def _require_reachable(url: str, remedy: str) -> None:
    try:
        with get_client(sync_client=True) as client:
            client.hello()
    except Exception as error:
        raise RollstoreError(
            f"The Prefect server at {url} does not answer ({error}). Start it, or unset "
            f"PREFECT_API_URL{remedy}"
        ) from error


def _start(listener: socket.socket, scheduling: bool, remedy: str) -> None:
    """Start a server in a child process, and wait until it answers.

    Prefect's own temporary server dies first at Ctrl-C, and outlives a parent that is killed.
    """
    settings = get_current_settings().to_environment_variables(exclude_unset=True)
    with tempfile.TemporaryFile("w+") as log:
        port, descriptor = listener.getsockname()[1], listener.fileno()
        process = subprocess.Popen(
            [sys.executable, "-P", child_server.__file__, str(descriptor), str(scheduling)],
            env={**(_SCHEDULING if scheduling else _TEMPORARY), **os.environ, **settings},
            stdin=subprocess.PIPE,
            stdout=log,
            stderr=log,
            pass_fds=[descriptor],
            start_new_session=True,
        )
        listener.close()  # So that a request fails at once if the server dies.
        # Not when the flow returns: Prefect sends its last logs and events as Python exits.
        atexit.register(process.communicate)
        try:
            with closing(http.client.HTTPConnection("127.0.0.1", port, _STARTUP_SECONDS)) as server:
                server.request("GET", "/api/health")  # It waits in the socket's queue.
                server.getresponse().read()
        except OSError as error:
            log.seek(0)
            said = [line for line in log.read().splitlines() if "Error" in line] or [str(error)]
            raise RollstoreError(
                f"A Prefect server did not start ({said[-1]}). Check that "
                f"{PREFECT_HOME.value()} is writable{remedy}"
            ) from error
        except KeyboardInterrupt:
            process.terminate()
            raise
