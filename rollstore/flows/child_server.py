"""A Prefect server that lives as long as its standard input is open. `server.py` runs this file.

The operating system closes that pipe however the parent ends, so no server is ever left behind.
"""

import os
import socket
import sys
import threading
from typing import Any

_SHUTDOWN_SECONDS = 10  # Time to record the last events, or to finish a migration.


def main(descriptor: int, scheduling: bool) -> None:
    import uvicorn

    def app() -> Any:
        from prefect.server.api.server import create_app

        return create_app(ephemeral=not scheduling, final=True)

    config = uvicorn.Config(app, factory=True, log_level="error", timeout_graceful_shutdown=2)
    server = uvicorn.Server(config)

    def follow_parent() -> None:
        sys.stdin.read()
        server.should_exit = True
        threading.Event().wait(_SHUTDOWN_SECONDS)
        os._exit(1)

    threading.Thread(target=follow_parent, daemon=True).start()
    server.run(sockets=[socket.socket(fileno=descriptor)])


if __name__ == "__main__":
    main(int(sys.argv[1]), sys.argv[2] == "True")
