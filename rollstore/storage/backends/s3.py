"""Objects under a prefix of an S3 bucket. The endpoint and credentials are boto3's own."""

import base64
import hashlib
import os
import time
import uuid
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import cache
from http import HTTPStatus
from pathlib import Path
from typing import Any

from rollstore.errors import DamagedStoreError, StoreError, TransientError
from rollstore.storage.backends.base import Listed

SCHEME = "s3://"
_TRIES = 8  # After a conflict, or a reply that broke off.
_FIRST_WAIT_SECONDS = 0.05  # It doubles with each try.
_PIECE_BYTES = 1 << 20
_PASSING = {"RequestTimeout", HTTPStatus.REQUEST_TIMEOUT, HTTPStatus.TOO_MANY_REQUESTS}
_UNSIGNED = "ROLLSTORE_S3_UNSIGNED"
_SETTINGS = "Check the address, the credentials and AWS_ENDPOINT_URL."


@dataclass(frozen=True)
class S3Backend:
    location: str  # With no slash at the end.

    def read(self, key: str, start: int = 0, stop: int | None = None) -> bytes:
        with self._calling("read", key) as (client, address):
            return b"".join(_pieces(client, address, start, stop))

    def download(self, key: str, path: Path) -> None:
        with self._calling("read", key) as (client, address), path.open("wb") as file:
            file.writelines(_pieces(client, address))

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

    def starting_with(self, prefix: str, **options: str) -> list[Listed]:
        """The objects whose keys begin so, in order."""
        # A directory bucket lists only whole folders, and in no order.
        asked = _as_prefix(prefix.rpartition("/")[0]) if self._is_directory_bucket else prefix
        skipped = len(self._address("")["Key"])
        listed = (
            Listed(
                each["Key"][skipped:], each["Size"], each["LastModified"].timestamp(), each["ETag"]
            )
            for page in self._pages(asked, **options)
            for each in page.get("Contents", ())
            if not each["Key"].endswith("/")  # Consoles make these to stand for folders.
        )
        return sorted(each for each in listed if each.key.startswith(prefix))

    def at(self, key: str) -> list[Listed]:
        """The object with this key, or else those in the folder of that name.

        It never lists the bare key, which a policy that allows only that folder would refuse.
        """
        return (self._object(key) if key else []) or self.walk(key)

    def _object(self, key: str) -> list[Listed]:
        with self._calling("read", key) as (client, address):
            try:
                head = client.head_object(**address)
            except client.exceptions.ClientError as error:
                if _status(error) == HTTPStatus.NOT_FOUND:
                    return []
                if _status(error) not in (HTTPStatus.FORBIDDEN, HTTPStatus.BAD_REQUEST):
                    raise
            else:
                modified = head["LastModified"].timestamp()
                return [Listed(key, head["ContentLength"], modified, head["ETag"])]
        # An object that we may not read gets the same answer as one that is not there. And the
        # answer has no error code, to tell a timeout from an object that needs its owner's key.
        try:
            return [each for each in self.starting_with(key, Delimiter="/") if each.key == key]
        except TransientError:
            raise
        except StoreError:
            return []

    def write(self, key: str, pieces: Iterable[bytes]) -> None:
        _require_conditional_put(self, os.environ.get("AWS_ENDPOINT_URL"))
        with self._calling("write", key) as (client, address):
            client.put_object(**address, **self._body(b"".join(pieces)))

    def flush(self, keys: Iterable[str]) -> None:
        """Do nothing, because a put that was answered is already durable."""

    def touch(self, key: str) -> None:
        with self._calling("write", key) as (client, address):
            client.put_object(**address, **self._body(b""))

    def publish(self, key: str, data: bytes) -> bool:
        _require_conditional_put(self, os.environ.get("AWS_ENDPOINT_URL"))
        return self.put_if_absent(key, data)

    def put_if_absent(self, key: str, data: bytes) -> bool:
        with self._calling("write", key) as (client, address):
            for attempt in range(_TRIES):
                try:
                    client.put_object(**address, **self._body(data), IfNoneMatch="*")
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

    @property
    def _bucket(self) -> str:
        return self._address("")["Bucket"]

    @property
    def _is_directory_bucket(self) -> bool:
        return self._bucket.endswith("--x-s3")

    def _body(self, data: bytes) -> dict[str, Any]:
        """A bucket with Object Lock needs a checksum, and this is the one that all servers know."""
        if self._is_directory_bucket:  # It has no locks, and does not take MD5.
            return {"Body": data}
        digest = hashlib.md5(data, usedforsecurity=False).digest()
        return {"Body": data, "ContentMD5": base64.b64encode(digest).decode()}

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
            public = os.environ.get(_UNSIGNED, "").replace(",", " ").split()
            is_signed = not any(fnmatchcase(self._bucket, pattern) for pattern in public)
            yield _client(is_signed, os.getpid(), *settings), self._address(key)
        except boto_errors.ClientError as error:
            code = error.response.get("Error", {}).get("Code")
            if verb == "read" and code in ("NoSuchKey", "404"):
                raise DamagedStoreError(self.location, key, "is missing") from error
            status = _status(error)
            if status >= HTTPStatus.INTERNAL_SERVER_ERROR or {code, status} & _PASSING:
                raise TransientError(f"{failure}: the server says {code}. Run again.") from error
            raise StoreError(f"{failure}: the server says {code}. {_SETTINGS}") from error
        except boto_errors.NoCredentialsError as error:
            raise StoreError(
                f"{failure}: there are no AWS credentials. Set some, or for a public bucket set "
                f"{_UNSIGNED}={self._bucket}."
            ) from error
        except boto_errors.BotoCoreError as error:
            kind = TransientError if isinstance(error, transient) else StoreError
            raise kind(f"{failure}: {str(error).rstrip('.')}. {_SETTINGS}") from error


def _pieces(
    client: Any, address: dict[str, str], start: int = 0, stop: int | None = None
) -> Iterator[bytes]:
    """Some bytes of an object. If a reply breaks off, the rest is asked for.

    boto3 retries a request only until the reply's headers have come.
    """
    from botocore.exceptions import BotoCoreError
    from urllib3.exceptions import HTTPError

    name, failures = f"{SCHEME}{address['Bucket']}/{address['Key']}", 0
    unchanged: dict[str, str] = {}
    while stop is None or start < stop:
        span = {"Range": f"bytes={start}-{'' if stop is None else stop - 1}"}
        try:
            reply = client.get_object(**address, **unchanged, **(span if start or stop else {}))
        except client.exceptions.ClientError as error:
            if _status(error) == HTTPStatus.PRECONDITION_FAILED:
                raise TransientError(f"{name} changed while it was read. Run again.") from error
            if _status(error) != HTTPStatus.REQUESTED_RANGE_NOT_SATISFIABLE:
                raise
            return  # The object ends before the range begins.
        try:
            with closing(reply["Body"]) as body:
                for piece in body.iter_chunks(_PIECE_BYTES):
                    start, failures = start + len(piece), 0
                    yield piece
        except (BotoCoreError, HTTPError) as error:
            if (failures := failures + 1) == _TRIES:
                raise TransientError(
                    f"The connection broke {_TRIES} times while {name} was read. Check the network."
                ) from error
            unchanged = {"IfMatch": reply["ETag"]}
            time.sleep(_FIRST_WAIT_SECONDS * 2 ** (failures - 1))
        else:
            return


@cache
def _client(is_signed: bool, pid: int, *settings: object) -> Any:
    """A client for each process, because a forked child must not share its parent's sockets.

    The other arguments are only the key of the cache.
    """
    import boto3
    from botocore import UNSIGNED
    from botocore.config import Config

    # Some servers reject the checksum that boto3 would add.
    checksums = dict.fromkeys(
        ["request_checksum_calculation", "response_checksum_validation"], "when_required"
    )
    signature = None if is_signed else UNSIGNED
    config = Config(retries={"mode": "standard"}, signature_version=signature, **checksums)
    return boto3.Session().client("s3", config=config)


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
