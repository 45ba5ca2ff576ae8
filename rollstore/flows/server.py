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
from rollstore.flows import temporary_server
from rollstore.progress import meter

_STARTUP_SECONDS = 120  # A first start migrates a database, which is slow on a busy machine.
_OR_DIRECT = "or add --direct to run without Prefect."


@contextmanager
def prefect_server() -> Iterator[None]:
    """Use the configured server, or a temporary one on loopback that stops when Python exits."""
    if url := PREFECT_API_URL.value():
        meter().begin("Connecting to Prefect")
        _greet(url)
    else:
        meter().begin("Starting a temporary Prefect server")
        url = _start()
    with temporary_settings({PREFECT_API_URL: url}):
        yield


def _greet(url: str) -> None:
    try:
        with get_client(sync_client=True) as client:
            client.hello()
    except Exception as error:
        raise RollstoreError(
            f"The Prefect server at {url} does not answer ({error}). Start it, or unset "
            f"PREFECT_API_URL, {_OR_DIRECT}"
        ) from error


def _start() -> str:
    """Prefect's own temporary server dies first at Ctrl-C, and outlives a parent that is killed."""
    settings = get_current_settings().to_environment_variables(exclude_unset=True)
    with tempfile.TemporaryFile("w+") as log:
        with socket.create_server(("127.0.0.1", 0)) as listener:
            port, descriptor = listener.getsockname()[1], listener.fileno()
            process = subprocess.Popen(
                [sys.executable, "-P", temporary_server.__file__, str(descriptor)],
                env={**os.environ, **settings, "PREFECT_SERVER_UI_ENABLED": "false"},
                stdin=subprocess.PIPE,
                stdout=log,
                stderr=log,
                pass_fds=[descriptor],
                start_new_session=True,
            )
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
                f"A temporary Prefect server did not start ({said[-1]}). Check that "
                f"{PREFECT_HOME.value()} is writable, {_OR_DIRECT}"
            ) from error
        except KeyboardInterrupt:
            process.terminate()
            raise
    return f"http://127.0.0.1:{port}/api"
