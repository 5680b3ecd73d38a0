"""What a file's name says: whether it holds data, in which format, and the columns that its folders add."""

import re
from collections.abc import Sequence
from typing import Literal
from urllib.parse import unquote

Format = Literal["csv", "jsonl", "parquet"]
Partitions = tuple[tuple[str, str], ...]

_PACKED = ("gz", "gzip", "bgz", "zst", "zstd", "bz2", "xz", "zip")
_FORMATS: dict[str, Format] = {
    **dict.fromkeys(("", "csv", "tsv", "tab", "psv", "ssv", "txt", "dat", "data"), "csv"),
    "jsonl": "jsonl",
    "ndjson": "jsonl",
    "parquet": "parquet",
}
_COMPANION = re.compile(
    r"_.*|.*read_?me.*|licen[cs]e|copying|notice|changelog|citation|makefile|dockerfile|manifest"
    r"|(.*[._-])?((md5|sha\d*|b2)(sums?)?|checksums?)"
)
_DATASET_FILE = re.compile(
    r"manifest\.json|(index|values)-[0-9a-f]{8,}\.parquet|shard-\d+\.tar|quarantine-[\w-]+\.jsonl|\.csv2wds-.*"
)
_DIGITS = re.compile("[0-9]+")
_PARTITION = re.compile(r"([^=]+)=([^=]*)")


def natural_key(name: str) -> tuple[str, str]:
    """Sorts `part-2` before `part-10`, folder by folder."""
    return _DIGITS.sub(lambda run: f"\1{run[0]:0>40}", name.casefold().replace("/", "\0")), name


def format_of(name: str) -> Format:
    return _FORMATS.get(_stem_and_extension(name)[1], "csv")


def unpacked(name: str) -> str:
    """The name without an ending such as `.gz`."""
    stem, _, ending = name.rpartition(".")
    return stem if stem and ending.lower() in _PACKED else name


def is_hidden(name: str) -> bool:
    """Whether a path below a source folder is hidden, or in a folder that Spark or macOS keeps for itself."""
    *folders, base = name.split("/")
    return base.startswith((".", "~$")) or any(f.startswith((".", "_")) and "=" not in f for f in folders)


def is_ours(name: str) -> bool:
    return bool(_DATASET_FILE.fullmatch(name.rpartition("/")[2]))


def is_companion(name: str) -> bool:
    """Whether this is one of the files that travel with data: a README, a checksum, `_SUCCESS`."""
    stem, extension = _stem_and_extension(name)
    if stem == "readme" or extension in ("md5", "crc", "sha1", "sha256", "sha512"):
        return True
    return extension in ("", "txt", "md", "json") and bool(_COMPANION.fullmatch(stem))


def data_files(names: Sequence[str]) -> list[str]:
    """The files to read, in order, of all those in a folder or an archive."""
    formats: dict[str, Format] = {}
    for name in names:
        extension = _stem_and_extension(name)[1]
        if (extension in _FORMATS or extension.isdecimal()) and not is_hidden(name) and not is_companion(name):
            formats[name] = _FORMATS.get(extension, "csv")
    # A packed file beside the plain one is a copy of it, and would give its rows twice.
    formats = {name: kind for name, kind in formats.items() if unpacked(name) == name or unpacked(name) not in formats}
    if len(set(formats.values())) > 1:
        # So is Parquet or JSON Lines beside a CSV file of the same name.
        plain = {_without_extension(name) for name in formats if formats[name] == "csv"}
        formats = {n: kind for n, kind in formats.items() if kind == "csv" or _without_extension(n) not in plain}
    return sorted(formats, key=natural_key)


def partitions(named: str, below: str = "") -> Partitions:
    """The `key=value` folders that end the folder `named`, and those in the path `below` it."""
    folders = named.rstrip("/").split("/")
    first = len(folders)
    while first and _PARTITION.fullmatch(folders[first - 1]):
        first -= 1
    found = filter(None, map(_PARTITION.fullmatch, folders[first:] + below.split("/")[:-1]))
    pairs = {_unquoted(pair[1]): _unquoted(pair[2]) for pair in found}
    return tuple((key, "" if value == "__HIVE_DEFAULT_PARTITION__" else value) for key, value in pairs.items())


def _unquoted(text: str) -> str:
    """Undo Hive's %-escapes. Bytes that are not UTF-8 stay escaped."""
    escaped = re.sub("[\udc80-\udcff]", lambda byte: f"%{ord(byte[0]) & 0xFF:02X}", text)
    try:
        return unquote(escaped, errors="strict")
    except UnicodeDecodeError:
        return escaped


def _stem_and_extension(name: str) -> tuple[str, str]:
    stem, dot, extension = name.rpartition("/")[2].lower().rpartition(".")
    while dot and extension in _PACKED:
        stem, dot, extension = stem.rpartition(".")
    return (stem, extension) if dot else (extension, "")


def _without_extension(name: str) -> tuple[str, str]:
    return name.rpartition("/")[0], _stem_and_extension(name)[0]
