"""Objects under a prefix of an S3 bucket. The endpoint and credentials are boto3's own."""

import os
import time
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cache
from http import HTTPStatus
from pathlib import Path
from typing import Any

from rollstore.errors import DamagedStoreError, StoreError, TransientError
from rollstore.storage.backends.base import Listed

SCHEME = "s3://"
_CONFLICT_TRIES = 8
_FIRST_WAIT_SECONDS = 0.05  # After a conflict. It doubles with each try.
_DOWNLOAD_BYTES = 1 << 20  # A download is written in pieces of this size.
_SETTINGS = "Check the address, the credentials and AWS_ENDPOINT_URL."


@dataclass(frozen=True)
class S3Backend:
    location: str  # With no slash at the end.

    def read(self, key: str, start: int = 0, stop: int | None = None) -> bytes:
        span = f"bytes={start}-{'' if stop is None else stop - 1}"
        with self._calling("read", key) as (client, address):
            try:
                reply = client.get_object(**address, **({"Range": span} if start or stop else {}))
            except client.exceptions.ClientError as error:
                if _status(error) != HTTPStatus.REQUESTED_RANGE_NOT_SATISFIABLE:
                    raise
                return b""  # The object ends before the range begins.
            return bytes(reply["Body"].read())

    def download(self, key: str, path: Path) -> None:
        with self._calling("read", key) as (client, address), path.open("wb") as file:
            file.writelines(client.get_object(**address)["Body"].iter_chunks(_DOWNLOAD_BYTES))

    def size(self, key: str) -> int:
        with self._calling("read", key) as (client, address):
            return int(client.head_object(**address)["ContentLength"])

    def names(self, folder: str) -> list[str]:
        found = []
        for page in self._pages(_as_prefix(folder), Delimiter="/"):
            found += [each["Prefix"][:-1] for each in page.get("CommonPrefixes", ())]
            found += [each["Key"] for each in page.get("Contents", ())]
        return [name for key in found if (name := key.rpartition("/")[2])]

    def walk(self, folder: str) -> list[Listed]:
        return self.starting_with(_as_prefix(folder))

    def starting_with(self, prefix: str) -> list[Listed]:
        skipped = len(self._address("")["Key"])
        return [
            Listed(
                each["Key"][skipped:], each["Size"], each["LastModified"].timestamp(), each["ETag"]
            )
            for page in self._pages(prefix)
            for each in page.get("Contents", ())
            if not each["Key"].endswith("/")  # Consoles make these to stand for folders.
        ]

    def write(self, key: str, pieces: Iterable[bytes]) -> None:
        _require_conditional_put(self, os.environ.get("AWS_ENDPOINT_URL"))
        with self._calling("write", key) as (client, address):
            client.put_object(**address, Body=b"".join(pieces))

    def flush(self, keys: Iterable[str]) -> None:
        """Do nothing, because a put that was answered is already durable."""

    def touch(self, key: str) -> None:
        with self._calling("write", key) as (client, address):
            client.put_object(**address, Body=b"")

    def publish(self, key: str, data: bytes) -> bool:
        _require_conditional_put(self, os.environ.get("AWS_ENDPOINT_URL"))
        return self.put_if_absent(key, data)

    def put_if_absent(self, key: str, data: bytes) -> bool:
        with self._calling("write", key) as (client, address):
            for attempt in range(_CONFLICT_TRIES):
                try:
                    client.put_object(**address, Body=data, IfNoneMatch="*")
                except client.exceptions.ClientError as error:
                    if _status(error) == HTTPStatus.PRECONDITION_FAILED:
                        return False
                    if _status(error) == HTTPStatus.NOT_IMPLEMENTED:
                        raise _no_conditional_put(self) from error
                    if _status(error) != HTTPStatus.CONFLICT:
                        raise
                    # Another writer's put is in flight, and may yet fail.
                    time.sleep(_FIRST_WAIT_SECONDS * 2**attempt)
                else:
                    return True
        raise TransientError(f"Writes to {self.location}/{key} keep conflicting. Run again.")

    def remove(self, key: str) -> None:
        with self._calling("remove", key) as (client, address):
            client.delete_object(**address)

    def discard(self, key: str) -> None:
        with suppress(StoreError):
            for each in [key, *(listed.key for listed in self.walk(key))]:
                self.remove(each)

    def _address(self, key: str) -> dict[str, str]:
        bucket, _, prefix = self.location.removeprefix(SCHEME).partition("/")
        return {"Bucket": bucket, "Key": _as_prefix(prefix) + key}

    def _pages(self, prefix: str, **options: str) -> list[Any]:
        with self._calling("list", prefix) as (client, address):
            pages = client.get_paginator("list_objects_v2")
            return list(pages.paginate(Bucket=address["Bucket"], Prefix=address["Key"], **options))

    @contextmanager
    def _calling(self, verb: str, key: str) -> Iterator[tuple[Any, dict[str, str]]]:
        """Give a client and a key's address, and turn boto3's errors into `StoreError`.

        By the time that an error gets here, boto3 has retried whatever it takes for transient.
        """
        try:
            from botocore import exceptions as boto_errors
        except ImportError:
            raise StoreError(
                f'{self.location} needs boto3. Install rollstore with the extra "s3".'
            ) from None
        transient = (
            boto_errors.ConnectionError,
            boto_errors.HTTPClientError,
            boto_errors.IncompleteReadError,
        )
        failure = f"Cannot {verb} {self.location}/{key}"
        try:
            settings = sorted((k, v) for k, v in os.environ.items() if k.startswith("AWS_"))
            yield _client(os.getpid(), *settings), self._address(key)
        except boto_errors.ClientError as error:
            code = error.response.get("Error", {}).get("Code")
            if verb == "read" and code in ("NoSuchKey", "404"):
                raise DamagedStoreError(self.location, key, "is missing") from error
            status = _status(error)
            busy = (
                status >= HTTPStatus.INTERNAL_SERVER_ERROR or status == HTTPStatus.TOO_MANY_REQUESTS
            )
            kind = TransientError if busy else StoreError
            raise kind(f"{failure}: the server says {code}. {_SETTINGS}") from error
        except boto_errors.BotoCoreError as error:
            kind = TransientError if isinstance(error, transient) else StoreError
            raise kind(f"{failure}: {str(error).rstrip('.')}. {_SETTINGS}") from error


@cache
def _client(pid: int, *settings: object) -> Any:
    """A client for each process, because a forked child must not share its parent's sockets.

    The arguments are only the key of the cache.
    """
    import boto3
    from botocore.config import Config

    # Every object has our own checksum, and some servers reject the one that boto3 would add.
    checksums = dict.fromkeys(
        ["request_checksum_calculation", "response_checksum_validation"], "when_required"
    )
    return boto3.Session().client("s3", config=Config(retries={"mode": "standard"}, **checksums))


@cache
def _require_conditional_put(backend: S3Backend, endpoint: str | None) -> None:
    """Check once that the server honours If-None-Match.

    Some servers ignore the condition, and racing commits would then overwrite each other.
    """
    key = f"versions/.{uuid.uuid4().hex}.tmp"
    try:
        backend.put_if_absent(key, b"")
        if backend.put_if_absent(key, b""):
            raise _no_conditional_put(backend)
    finally:
        with suppress(StoreError):
            backend.remove(key)


def _no_conditional_put(backend: S3Backend) -> StoreError:
    return StoreError(
        f"The server of {backend.location} has no conditional put (If-None-Match), which commits "
        "need. Upgrade it, or ingest into a local store and copy that here to be read."
    )


def _as_prefix(folder: str) -> str:
    return f"{folder}/" if folder else ""


def _status(error: Any) -> int:
    return int(error.response.get("ResponseMetadata", {}).get("HTTPStatusCode", 0))
