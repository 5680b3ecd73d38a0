"""Putting files on servers, and reading them back."""

import resource
import sys
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from unittest import mock

import pytest

import csv2wds
from tests.support.data import numbered
from tests.support.promises import ids


def slow(*values):
    """Mark these parameters of a test or a fixture as slow."""
    return [pytest.param(value, marks=pytest.mark.slow) for value in values]


def files_in(folder):
    paths = (path for path in Path(folder).rglob("*") if path.is_file())
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in paths}


def files_on(s3):
    return {
        name: s3.client.get_object(Bucket=s3.bucket, Key=f"{s3.prefix}/{name}")["Body"].read() for name in s3.names()
    }


def upload(s3, files, **settings):
    for name, data in files.items():
        s3.client.put_object(Bucket=s3.bucket, Key=f"{s3.prefix}/{name}", Body=data, **settings)


def unfinished_uploads(s3):
    return s3.client.list_multipart_uploads(Bucket=s3.bucket, Prefix=f"{s3.prefix}/").get("Uploads", [])


def through(proxy, s3, **more):
    return {**s3.options, "endpoint_url": proxy.url, **more}


def loader(source, **options):
    return csv2wds.Loader(source, 50, row_ids=True, **options)


def epoch(source, **options):
    """The rows of each batch, with their values checked."""
    return [ids(batch) for batch in (source if isinstance(source, csv2wds.Loader) else loader(source, **options))]


def convert_keyed(folder):
    """30 keys of 10 rows, some of which cross from one block to the next."""
    frame = numbered(300).assign(key=lambda rows: rows.id // 10)
    return csv2wds.convert(frame, folder, block_rows=37, shard_rows=200)


def keyed_views(dataset):
    """The rows of all keys but 3 and 20, their groups, and their windows of 9."""
    rows = dataset.filter("key not in (3, 20)")
    return rows, rows.groups("key"), rows.windows(9, by="key")


def id_batches(view, batch_size):
    return [batch["id"].tolist() for batch in csv2wds.Loader(view, batch_size, columns=["id"])]


@contextmanager
def full_disk(most):
    """No file of this process can grow past so many bytes."""
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (most, before[1]))
    try:
        with mock.patch.object(sys, "dont_write_bytecode", True):  # Python would leave a .pyc that is cut short.
            yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)


@contextmanager
def scripted(answer, tls=None):
    """A server for what real ones cannot be made to do. `answer(request)` gives the status, headers and body."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            status, headers, body = answer(self)
            self.send_response(status)
            for name, value in headers.items():
                self.send_header(name, str(value))
            self.end_headers()
            self.wfile.write(body)

        do_CONNECT = do_GET

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.handle_error = lambda *_: None
        if tls:
            server.socket = tls.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield f"http{'s' if tls else ''}://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()
