"""Reading and writing bytes on disk, over HTTP, on S3, and through fsspec.

A `Store` is a folder of named files. Code outside this package never looks at a URL's scheme. It asks the store what
it can do (`high_latency`, `can_list`, `local_path`), or lets the store do it (`glob`, `identity`, `open_seekable`).

To add a kind of store, subclass `Store` or `WritableStore` in a new file, and add its scheme to `urls.SCHEMES`.
"""

import importlib.util
import re
from collections.abc import Mapping
from typing import Any

from csv2wds.errors import UsageError
from csv2wds.storage.options import options_for
from csv2wds.storage.store import Entry, NotFound, Store, Unavailable
from csv2wds.storage.urls import OTHER_SCHEME, SCHEMES, local_path, public_url, scheme, split_url

__all__ = ["Entry", "NotFound", "Store", "Unavailable", "local_path", "open_store", "public_url", "split_url"]

_CHAINED = re.compile(r"\w+::(?=(\w+::)*\w+://)|\w+://(?=[^\[?]*::\w+://)")
_CHAINED_TO_PATH = re.compile(r"\w+://(?=[^\[?]*::)")  # In our own stores, that is part of a name.


def open_store(url: str, storage_options: Mapping[str, Any] | None = None) -> Store:
    """Return the store for a folder or prefix: a `WritableStore` if it can be written to. Nothing is read yet."""
    found = SCHEMES.get(scheme(url), OTHER_SCHEME)
    if chained := _CHAINED.match(url) or (found is OTHER_SCHEME and _CHAINED_TO_PATH.match(url)):
        raise UsageError(
            f"{chained[0]}...: fsspec's chained URLs are not supported. For a cache, pass cache_dir. "
            "For a dataset in an archive, pass storage_options={'fo': path}."
        )
    if found.driver and not importlib.util.find_spec(found.driver):
        raise UsageError(f"{public_url(url)}: this needs {found.driver}. Run: pip install 'csv2wds[{found.extra}]'")
    module, _, name = found.store_class.rpartition(".")
    store: Store = getattr(importlib.import_module(module), name)(url, options_for(scheme(url), storage_options))
    return store
