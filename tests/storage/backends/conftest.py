"""An S3 server: moto, or the one on loopback port `TEST_S3_PORT`, behind a relay with faults."""

import http.client
import os
import socket
import subprocess
import sys
import threading
import uuid
from contextlib import closing
from http.server import BaseHTTPRequestHandler, HTTPServer, ThreadingHTTPServer

import boto3
import pytest

from tests.support import free_port, wait_for


class Relay(BaseHTTPRequestHandler):
    """Passes requests on, and can misbehave as networks and servers do."""

    protocol_version = "HTTP/1.1"

    def relay(self):
        server, headers = self.server, dict(self.headers)
        body = self.rfile.read(int(headers.get("Content-Length", 0)))
        headers.pop("Expect", None)
        if server.fault == "ignore the condition":
            headers.pop("If-None-Match", None)
        self.close_connection = True
        if refusal := server.refuse(self):
            self.refuse(*refusal)
            return
        with closing(http.client.HTTPConnection("127.0.0.1", server.behind)) as upstream:
            upstream.request(self.command, self.path, body, headers)
            reply = upstream.getresponse()
            data = reply.read()
        if (
            server.fault == "lose a commit's reply"
            and self.command == "PUT"
            and ".json" in self.path
            and "/versions/" in self.path
        ):
            server.fault = None
            return
        self.send_response_only(reply.status)
        for name, value in reply.getheaders():
            if name.lower() not in ("connection", "transfer-encoding"):
                self.send_header(name, value)
        self.send_header("Connection", "close")
        self.end_headers()
        self.wfile.write(server.cut(self, data))

    def refuse(self, status, code):
        body = b"" if self.command == "HEAD" else f"<Error><Code>{code}</Code></Error>".encode()
        self.send_response_only(status)
        self.send_header("Content-Length", str(len(body)))
        self.send_header("Connection", "close")
        self.end_headers()
        self.wfile.write(body)

    do_GET = do_PUT = do_HEAD = do_DELETE = relay


@pytest.fixture(scope="module")
def relay():
    own, moto = os.environ.get("TEST_S3_PORT"), None
    port = int(own or free_port())
    if not own:
        command = [sys.executable, "-m", "moto.server", "-H", "127.0.0.1", "-p", str(port)]
        moto = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    # Moto checks the condition and writes in two steps, so it gets one request at a time.
    with (ThreadingHTTPServer if own else HTTPServer)(("127.0.0.1", 0), Relay) as server:
        server.behind = port
        server.socket.listen(128)
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            wait_for(lambda: socket.create_connection(("127.0.0.1", port)).close() is None)
            yield server
        finally:
            server.shutdown()
            if moto:
                moto.kill()
                moto.wait()


class Bucket:
    def __init__(self):
        self.name, self.client = uuid.uuid4().hex, boto3.Session().client("s3")
        self.url, self.store = f"s3://{self.name}", f"s3://{self.name}/a store"
        self.client.create_bucket(Bucket=self.name)

    def upload(self, folder, prefix="logs"):
        for path in filter(os.path.isfile, folder.rglob("*")):
            key = f"{prefix}/{path.relative_to(folder)}"
            self.client.put_object(Bucket=self.name, Key=key, Body=path.read_bytes())

    def keys(self, prefix):
        listed = self.client.list_objects_v2(Bucket=self.name, Prefix=prefix)
        return [each["Key"] for each in listed.get("Contents", [])]


@pytest.fixture
def bucket(relay, monkeypatch):
    """The credentials are the dummy ones that all the tests have."""
    monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{relay.server_port}")
    relay.fault = None
    relay.refuse = lambda request: None  # Or a status and an error code.
    relay.cut = lambda request, body: body  # What is sent of a reply's body.
    return Bucket()
