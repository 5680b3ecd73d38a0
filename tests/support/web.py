"""A small HTTP file server that logs what it is asked."""

import re
import threading
from collections import namedtuple
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import unquote

Request = namedtuple("Request", "path query headers sent")


class Web(ThreadingHTTPServer):
    request_queue_size = 256

    def __init__(self, folder, ranges=True):
        super().__init__(("127.0.0.1", 0), WebHandler)
        self.folder, self.ranges, self.log = Path(folder), ranges, []
        self.url = f"http://127.0.0.1:{self.server_port}"

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def handle_error(self, *_):
        """Clients hang up, and may."""

    def shard_requests(self):
        return [request for request in self.log if request.path.endswith(".tar")]


class WebHandler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_GET(self):
        path, _, query = self.path.partition("?")
        file = self.server.folder / unquote(path).lstrip("/")
        status, body, headers = 404, b"", {}
        if file.is_file():
            status, body, headers = 200, file.read_bytes(), {"ETag": f'"{file.stat().st_mtime_ns}"'}
            if self.server.ranges and (asked := re.fullmatch(r"bytes=(\d+)-(\d*)", self.headers.get("Range", ""))):
                start, size = int(asked[1]), len(body)
                body = body[start : int(asked[2] or size) + 1]
                status = 206 if body else 416
                headers["Content-Range"] = (
                    f"bytes {start}-{start + len(body) - 1}/{size}" if body else f"bytes */{size}"
                )
        self.server.log.append(Request(path, query, dict(self.headers), len(body)))
        self.answer(status, headers, body)

    def answer(self, status, headers, body=b""):
        self.send_response(status)
        for name, value in {**headers, "Content-Length": len(body)}.items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass
