"""A folder of a repository on the Hugging Face Hub.

fsspec finds and lists its files. They are read as from any HTTP server, because the driver would ask the Hub for each
block, only to be redirected to the same place, and the Hub limits those requests.
"""

import io
from collections.abc import Iterator, Mapping
from functools import cached_property
from typing import Any

from huggingface_hub.utils import build_hf_headers  # type: ignore[attr-defined]

from csv2wds.storage.fsspec_store import FsspecStore
from csv2wds.storage.http import HttpStore
from csv2wds.storage.store import Entry

_HTTP_OPTIONS = ("timeout", "retry_seconds")


class HubStore(HttpStore):
    """The files under an hf:// URL. It can only read."""

    can_list = replaces_whole = True
    url_advice = "Check the URL, which begins hf://datasets/OWNER/NAME"
    _login_advice = "Run `hf auth login` or set HF_TOKEN, and accept the repository's terms if it has any."

    def __init__(self, url: str, storage_options: Mapping[str, Any] | None = None) -> None:
        options = dict(storage_options or {})
        headers = build_hf_headers(token=options.get("token"), library_name="csv2wds")
        super().__init__(url, {"headers": headers, **{name: options.get(name) for name in _HTTP_OPTIONS}})
        self._repository = _Repository(url, options)

    def stat(self, name: str) -> Entry:
        return self._repository.stat(name)

    def list(self, prefix: str = "") -> Iterator[Entry]:
        return self._repository.list(prefix)

    def open_listed(self, entry: Entry, start: int = 0) -> io.BufferedReader:
        return super().open_listed(entry._replace(version=None), start)  # A listing has Git's ids, and not ETags.

    @property
    def _base(self) -> str:
        return self._repository.web_url


class _Repository(FsspecStore):
    """All sessions of a store share one, so that the Hub is asked for each listing once."""

    _is_fresh = False

    @cached_property
    def web_url(self) -> str:
        self._forget_listings()
        return str(self._call("url", "_")).removesuffix("/_")

    def _as_named(self, listed_path: str) -> str:
        # Version 1 of the driver adds the default revision.
        return listed_path if listed_path.startswith(f"{self._root}/") else listed_path.replace("@main/", "/", 1)

    def _forget_listings(self) -> None:
        if not self._is_fresh:
            self._is_fresh = True
            super()._forget_listings()
