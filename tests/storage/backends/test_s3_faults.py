"""What networks, policies and special buckets do to requests, played by the relay."""

import base64
import hashlib
import os
from urllib.parse import parse_qs, urlsplit

import numpy as np
import pytest

import rollstore
from rollstore import upkeep
from rollstore.errors import TransientError
from rollstore.loaders import SegmentLoader
from rollstore.storage.backends import s3
from tests.support import episodes, noise

DENIED = 403, "AccessDenied"
LARGE = np.random.default_rng(0).bytes(5 << 20)


@pytest.fixture(autouse=True)
def _no_pauses(monkeypatch):
    monkeypatch.setattr(s3, "_FIRST_WAIT_SECONDS", 0)
    monkeypatch.setenv("AWS_MAX_ATTEMPTS", "1")


def listed_prefix(request):
    """The prefix that a request lists. None for other requests."""
    query = parse_qs(urlsplit(request.path).query, keep_blank_values=True)
    return query["prefix"][0] if "list-type" in query else None


def is_download(request):
    return request.command == "GET" and listed_prefix(request) is None


def save_logs(work, bucket):
    work.save("a.pkl", episodes(2, 3))
    work.save("more/b.pkl", episodes(4, first=2))
    bucket.upload(work.logs)


@pytest.mark.parametrize("placement", ["mmap", "compressed"])
def test_a_loader_outlasts_replies_that_break_off(relay, bucket, cache, placement):
    values = noise(500, 8)
    with rollstore.writer(bucket.store) as writer:
        writer.add({"observation": values})
    replies = []

    def cut(request, body):
        replies.extend([body] if is_download(request) else [])
        return body[: len(body) // 2] if is_download(request) and len(replies) % 3 else body

    relay.cut = cut
    batch = next(SegmentLoader(rollstore.open(bucket.store), 1, 64, placement=placement))
    assert np.array_equal(batch["observation"][:, 0], values[batch.start])
    assert len(replies) > 9


def test_a_large_read_goes_on_from_where_it_broke(relay, bucket, tmp_path):
    bucket.client.put_object(Bucket=bucket.name, Key="log", Body=LARGE)
    relay.cut = lambda request, body: body[: 3 << 19]
    backend = s3.S3Backend(bucket.url)
    backend.download("log", tmp_path / "copy")
    assert (tmp_path / "copy").read_bytes() == LARGE
    assert backend.read("log", 5, 4 << 20) == LARGE[5 : 4 << 20]


def test_two_versions_of_an_object_are_never_spliced(relay, bucket):
    bucket.client.put_object(Bucket=bucket.name, Key="log", Body=LARGE)
    relay.cut = lambda request, body: body[: 3 << 19]
    backend = s3.S3Backend(bucket.url)
    with backend._calling("read", "log") as (client, address):
        pieces = s3._pieces(client, address)
        next(pieces)
        bucket.client.put_object(Bucket=bucket.name, Key="log", Body=LARGE[::-1])
        with pytest.raises(TransientError, match="changed while it was read"):
            list(pieces)


def test_a_connection_that_always_breaks_is_a_passing_error(relay, bucket):
    bucket.client.put_object(Bucket=bucket.name, Key="log", Body=b"some bytes")
    relay.cut = lambda request, body: b""
    with pytest.raises(TransientError, match="broke 8 times"):
        s3.S3Backend(bucket.url).read("log")


def test_a_source_that_timed_out_is_read_by_the_next_run(work, relay, bucket):
    save_logs(work, bucket)
    relay.refuse = lambda request: is_download(request) and (400, "RequestTimeout")
    with pytest.raises(TransientError, match="RequestTimeout"):
        rollstore.ingest(f"{bucket.url}/logs", work.path)
    relay.refuse = lambda request: None
    assert rollstore.ingest(f"{bucket.url}/logs", work.path)["episodes"]["added"] == 3


@pytest.mark.parametrize("source", ["logs", "logs/", "logs/**/*.pkl"])
def test_a_policy_may_allow_only_the_prefixes(work, relay, bucket, source):
    save_logs(work, bucket)
    allowed = "logs/", "store/"

    def refuse(request):
        if (prefix := listed_prefix(request)) is None:
            prefix = urlsplit(request.path).path.split("/", 2)[2]
            if request.command == "HEAD" and prefix.endswith("a.pkl") and deleted:
                return DENIED  # Only those who may list the whole bucket are told of a 404.
        return None if prefix.startswith(allowed) else DENIED

    relay.refuse, deleted = refuse, False
    arguments = f"{bucket.url}/{source}", f"{bucket.url}/store"
    assert rollstore.ingest(*arguments)["episodes"]["added"] == 3
    deleted = bucket.client.delete_object(Bucket=bucket.name, Key="logs/a.pkl")
    assert rollstore.ingest(*arguments, mirror=True)["episodes"]["removed"] == 2


@pytest.mark.parametrize("answer", [DENIED, (400, "InvalidRequest")])
def test_an_object_that_may_not_be_read_is_refused_and_not_taken_for_gone(
    work, relay, bucket, answer
):
    save_logs(work, bucket)
    relay.refuse = lambda request: request.path.endswith("/a.pkl") and answer
    first, second = rollstore.ingest(f"{bucket.url}/logs", work.path)["sources"]
    assert answer[1] in first["reason"]
    assert second["status"] == "ingested"


@pytest.mark.parametrize("source", ["logs", "logs/a.pkl", "logs/a*"])
def test_a_directory_bucket_lists_only_folders_and_takes_no_md5(
    work, relay, bucket, monkeypatch, source
):
    save_logs(work, bucket)

    def refuse(request):
        is_folder = (listed_prefix(request) or "/").endswith("/")
        return None if is_folder and "Content-MD5" not in request.headers else (400, "Invalid")

    relay.refuse = refuse
    # Under such a name, boto3 would sign with a session that moto cannot give.
    assert s3.S3Backend("s3://logs--usw2-az1--x-s3/store")._is_directory_bucket
    monkeypatch.setattr(s3.S3Backend, "_is_directory_bucket", True)
    summary = rollstore.ingest(f"{bucket.url}/{source}", bucket.store)
    assert summary["episodes"]["added"] == (3 if source == "logs" else 2)


def test_every_put_has_the_checksum_that_object_lock_needs(work, relay, bucket):
    work.save("a.pkl", episodes(2, 3))
    checksums = []

    def refuse(request):
        if request.command == "PUT":
            checksums.append(request.headers.get("Content-MD5"))
            return None if checksums[-1] else (400, "InvalidRequest")
        return None

    relay.refuse = refuse
    rollstore.ingest(work.logs, bucket.store)
    upkeep.tag(bucket.store, "first")
    manifest = s3.S3Backend(bucket.store).read("versions/00000001.json")
    assert base64.b64encode(hashlib.md5(manifest).digest()).decode() in checksums


def test_only_the_buckets_that_are_listed_get_unsigned_requests(work, relay, bucket, monkeypatch):
    private = type(bucket)()
    work.save("a.pkl", episodes(2, 3))
    body = (work.logs / "a.pkl").read_bytes()
    bucket.client.put_object(Bucket=bucket.name, Key="logs/a.pkl", Body=body, ACL="public-read")
    relay.refuse = lambda request: (
        ("Authorization" in request.headers) == (bucket.name in request.path) and DENIED
    )
    monkeypatch.setenv("ROLLSTORE_S3_UNSIGNED", f"another, {bucket.name}")
    assert rollstore.ingest(f"{bucket.url}/logs", private.store)["episodes"]["added"] == 2


def test_missing_credentials_name_the_setting(bucket, monkeypatch):
    assert os.environ["AWS_EC2_METADATA_DISABLED"] == "true"
    monkeypatch.delenv("AWS_ACCESS_KEY_ID")
    monkeypatch.delenv("AWS_SECRET_ACCESS_KEY")
    with pytest.raises(rollstore.RollstoreError, match=f"ROLLSTORE_S3_UNSIGNED={bucket.name}"):
        rollstore.open(bucket.store)
