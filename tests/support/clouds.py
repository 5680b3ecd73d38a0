"""Fresh folders on emulators of Google's and Azure's stores, and a mock of the Hugging Face Hub."""

import hashlib
import json
from dataclasses import dataclass
from urllib.parse import quote, unquote

import fsspec

from tests.support.web import Web, WebHandler
from tools import servers

BUCKET = "tests"


@dataclass
class Cloud:
    scheme: str
    endpoint: str
    prefix: str

    @property
    def url(self):
        return f"{self.scheme}://{BUCKET}/{self.prefix}"

    @property
    def options(self):
        return self.options_at(self.endpoint)

    def options_at(self, endpoint):
        if self.scheme == "gs":
            return {"token": "anon", "endpoint_url": endpoint}
        return {"connection_string": servers.azure_connection_string(endpoint)}

    @property
    def driver(self):
        from gcsfs.core import GCSFileSystem

        driver = GCSFileSystem if self.scheme == "gs" else fsspec.get_filesystem_class("az")
        return driver(use_listings_cache=False, **self.options)

    def upload(self, files):
        self.driver.pipe({f"{BUCKET}/{self.prefix}/{name}": data for name, data in files.items()})

    def files(self):
        root = f"{BUCKET}/{self.prefix}/"
        return {path.removeprefix(root): self.driver.cat_file(path) for path in self.driver.find(root)}


class Hub(Web):
    """Serves a folder as the dataset repository `me/data`. As on the Hub, downloads are redirected to another host."""

    def __init__(self, folder, cdn):
        super().__init__(folder)
        self.RequestHandlerClass, self.cdn, self.token, self.asked = _HubHandler, cdn, None, []


class _HubHandler(WebHandler):
    def do_GET(self):
        hub, (path, _, query) = self.server, unquote(self.path).partition("?")
        hub.asked.append(path)
        if hub.token and self.headers.get("Authorization") != f"Bearer {hub.token}":
            return self.answer(401, {"X-Error-Code": "RepoNotFound"})
        if path.removeprefix("/api/datasets/me/data") in ("", "/revision/main", "/revision/v1"):
            return self.answer(200, {}, b'{"id": "me/data"}')
        for revision in ("main", "v1"):
            if path.startswith(tree := f"/api/datasets/me/data/tree/{revision}"):
                return self.list(hub.folder / path.removeprefix(tree).lstrip("/"), "recursive=true" in query.lower())
            if self.path.startswith(resolve := f"/datasets/me/data/resolve/{revision}/"):
                name = unquote(self.path.partition("?")[0].removeprefix(resolve))
                if not (hub.folder / name).is_file():
                    return self.answer(404, {"X-Error-Code": "EntryNotFound"})
                return self.answer(302, {"Location": f"{hub.cdn.url}/{quote(name)}?signature=1"})
        return self.answer(404, {"X-Error-Code": "RepoNotFound"})

    def list(self, folder, recursive):
        if not folder.is_dir():
            return self.answer(404, {"X-Error-Code": "EntryNotFound"})
        entries = [
            {
                "type": "file" if path.is_file() else "directory",
                "path": path.relative_to(self.server.folder).as_posix(),
                "size": path.stat().st_size,
                "oid": hashlib.sha1(path.read_bytes() if path.is_file() else b"").hexdigest(),
            }
            for path in folder.glob("**/*" if recursive else "*")
        ]
        return self.answer(200, {}, json.dumps(entries).encode())
