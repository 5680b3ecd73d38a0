"""Paths and URLs: the table of schemes, splitting, glob matching, and hiding the secrets that a URL may hold."""

import os
import re
from fnmatch import fnmatchcase
from typing import NamedTuple
from urllib.parse import unquote


class Scheme(NamedTuple):
    """Which store serves a kind of URL, and how such a URL is spelled."""

    store_class: str  # by name, so that a local run never imports urllib3 or boto3
    web_syntax: bool = False  # If true, `?` starts a query and names are %-escaped. If not, both are plain characters.
    driver: str | None = None  # the module of its fsspec driver
    extra: str | None = None  # that installs the driver


_GOOGLE = Scheme("csv2wds.storage.clouds.GoogleStore", driver="gcsfs", extra="gcs")
_AZURE = Scheme("csv2wds.storage.clouds.AzureStore", driver="adlfs", extra="azure")

SCHEMES = {
    "": Scheme("csv2wds.storage.disk.DiskStore"),
    "file": Scheme("csv2wds.storage.disk.DiskStore"),
    "http": Scheme("csv2wds.storage.http.HttpStore", web_syntax=True),
    "https": Scheme("csv2wds.storage.http.HttpStore", web_syntax=True),
    "s3": Scheme("csv2wds.storage.s3.S3Store"),
    "gs": _GOOGLE,
    "gcs": _GOOGLE,
    "az": _AZURE,
    "abfs": _AZURE,
    "abfss": _AZURE,
    "hf": Scheme("csv2wds.storage.hub.HubStore", driver="huggingface_hub", extra="hf"),
}
OTHER_SCHEME = Scheme("csv2wds.storage.fsspec_store.FsspecStore", web_syntax=True)  # for any that fsspec knows
_PATH_SCHEMES = ("", "file")

WILDCARD = re.compile(r"[*?[]")
_SCHEME = re.compile(r"([A-Za-z][A-Za-z0-9+.-]+)://")
_LOGIN = re.compile(r"(?<=://)[^/?]*@")
# A password that holds an unescaped / or ?. It is recognized by a colon that is not followed by a port.
_UNESCAPED_LOGIN = re.compile(r"(?<=://)[^/?@:\[]*:(?!\d*(?:[/?]|$))[^@]*[/?].*@")
_PASSWORD = re.compile(r"(?<=://)[^/?]*:[^/?]*@")
_SIGNATURE = re.compile(r"\?.*\bsig=.*", re.DOTALL)


def scheme(url: str) -> str:
    """Return the scheme in lower case, or "" for a path."""
    found = _SCHEME.match(url)
    return found[1].lower() if found else ""


def local_path(url: str) -> str:
    """Return the path that a file:// URL names, or a path with its `~` expanded."""
    return unquote(url[len("file://") :]) if scheme(url) == "file" else os.path.expanduser(url)


def split_query(url: str) -> tuple[str, str]:
    """Return the URL without its query, and the query with its `?`."""
    base, mark, query = url.partition("?") if _has_web_syntax(url) else (url, "", "")
    return base, mark + query


def public_url(url: str) -> str:
    """Return the URL without its login and its query, either of which may hold a secret."""
    if scheme(url) in _PATH_SCHEMES:
        return url
    if SCHEMES.get(scheme(url)) is _AZURE:  # In container@account, nothing is secret.
        return _SIGNATURE.sub("", _PASSWORD.sub("", _UNESCAPED_LOGIN.sub("", url, count=1), count=1))
    return _LOGIN.sub("", split_query(_UNESCAPED_LOGIN.sub("", url, count=1))[0], count=1)


def has_unescaped_login(url: str) -> bool:
    """Return whether the URL's password holds a / or ? that should have been %-escaped."""
    return bool(_UNESCAPED_LOGIN.search(url))


def split_url(url: str) -> tuple[str, str]:
    """Return the URL of a file's folder, which keeps the query, and the file's name."""
    if scheme(url) in _PATH_SCHEMES:
        folder, name = os.path.split(local_path(url))
        return folder or ".", name
    base, query = split_query(url)
    if base.count("/") < 3:
        return url, ""
    folder, _, name = base.rpartition("/")
    return folder + query, unquote(name) if _has_web_syntax(url) else name


def matches_glob(pattern: list[str], path: list[str], *, or_parent: bool = False) -> bool:
    """Return whether a glob matches a path or, with `or_parent`, one of its folders. Both are split at `/`."""
    if not pattern or not path:
        return not pattern and (or_parent or not path)
    if pattern[0] == "**":
        return any(matches_glob(pattern[1:], path[skip:], or_parent=or_parent) for skip in range(len(path) + 1))
    return fnmatchcase(path[0], pattern[0]) and matches_glob(pattern[1:], path[1:], or_parent=or_parent)


def _has_web_syntax(url: str) -> bool:
    return SCHEMES.get(scheme(url), OTHER_SCHEME).web_syntax  # So the query of a mistyped URL stays out of the error.
