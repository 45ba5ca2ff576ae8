"""Recording Gymnasium environments into a writer or a buffer. It needs the extra `gymnasium`."""

try:
    from rollstore.collecting.recorder import record
except ModuleNotFoundError as error:
    if error.name != "gymnasium":
        raise
    raise ImportError(
        'This needs Gymnasium. Install rollstore with the extra "gymnasium".'
    ) from error

__all__ = ["record"]
