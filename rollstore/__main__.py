"""The entry point of the `rollstore` command, and of `python -m rollstore`."""

import sys


def main() -> None:
    try:  # The imports take a moment, and Ctrl-C during them should be as quiet as later.
        from rollstore.cli.app import app

        app(prog_name="rollstore")
    except KeyboardInterrupt:
        sys.exit(130)


if __name__ == "__main__":
    main()
