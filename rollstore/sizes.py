"""Numbers of bytes, as people write and read them."""

from pydantic import ByteSize, TypeAdapter

from rollstore.errors import UsageError


def parse_bytes(name: str, text: str) -> int:
    try:
        return int(TypeAdapter(ByteSize).validate_python(text))
    except ValueError:
        raise UsageError(
            f"{name} must be a size such as 500M, 8G or 1.5TiB, not {text!r}."
        ) from None


def show_bytes(size: int) -> str:
    return ByteSize(size).human_readable(decimal=True, separator=" ")
