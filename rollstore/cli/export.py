"""`rollstore export`."""


def export() -> None:
    raise NotImplementedError
