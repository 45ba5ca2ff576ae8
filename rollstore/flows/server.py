"""Making sure that a flow has a Prefect server to run against."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from prefect import get_client
from prefect.settings import (
    PREFECT_API_URL,
    PREFECT_HOME,
    PREFECT_SERVER_ALLOW_EPHEMERAL_MODE,
    PREFECT_SERVER_EPHEMERAL_STARTUP_TIMEOUT_SECONDS,
    temporary_settings,
)

from rollstore.errors import RollstoreError
from rollstore.progress import meter

# A first start migrates a database, which takes longer than Prefect's default on a busy machine.
_STARTUP_SECONDS = 120


@contextmanager
def prefect_server() -> Iterator[None]:
    """Use the configured server, or a temporary one on loopback that stops when Python exits."""
    url = PREFECT_API_URL.value()
    meter().begin("Connecting to Prefect" if url else "Starting a temporary Prefect server")
    settings: dict[Any, Any] = {
        PREFECT_SERVER_ALLOW_EPHEMERAL_MODE: True,
        PREFECT_SERVER_EPHEMERAL_STARTUP_TIMEOUT_SECONDS: _STARTUP_SECONDS,
    }
    with temporary_settings(settings):
        try:
            with get_client(sync_client=True) as client:
                client.hello()
        except Exception as error:
            cause = (
                f"The Prefect server at {url} does not answer ({error}). Start it, or unset "
                "PREFECT_API_URL"
                if url
                else f"A temporary Prefect server did not start ({error}). Check that "
                f"{PREFECT_HOME.value()} is writable"
            )
            raise RollstoreError(f"{cause}, or add --direct to run without Prefect.") from error
        yield
