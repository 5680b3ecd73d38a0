"""The ways in which these tests read files: `read` through `csv2wds.convert`, and `read_in_chunks` below it."""

import json
import logging
import tempfile
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from logging.handlers import BufferingHandler
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import patch

import pyarrow as pa

import csv2wds
from csv2wds.ingest.discovery import find_files
from csv2wds.ingest.files import FileInput
from csv2wds.ingest.input import Findings, WrongTypeGuess
from csv2wds.ingest.options import CsvOptions
from csv2wds.threads import Pool


@dataclass
class Result:
    table: pa.Table
    bad_rows: list
    empty_rows: int
    notices: list
    sources: list = ()  # as the manifest records them; only from `read`
    readings: int = 0  # how often the input was read; not from `read`

    @classmethod
    def of(cls, parts, notices, readings):
        """Join the `SourceRows` of an input."""
        table = pa.concat_tables(part.table for part in parts)
        table.validate(full=True)
        assert all(len(part.table) == sum(share.rows for share in part.shares) for part in parts)
        shares = [share for part in parts for share in part.shares]
        bad_rows = [row for share in shares for row in share.bad_rows]
        return cls(table, bad_rows, sum(share.empty_rows for share in shares), notices, readings=readings)

    @property
    def columns(self):
        return self.table.to_pydict()

    @property
    def rows(self):
        return [list(row) for row in zip(*self.columns.values(), strict=True)]

    @property
    def types(self):
        return [str(type) for type in self.table.schema.types]

    @property
    def said(self):
        return "\n".join(self.notices)


def write(folder, content, name="data.csv"):
    path = Path(folder, name)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path


def read(*sources, dest=None, **options):
    """Convert the sources, and return what was stored and said."""
    with tempfile.TemporaryDirectory() as scratch, captured_notices() as notices:
        dest = Path(dest or scratch)
        table = csv2wds.convert(list(map(str, sources)), dest, **options).to_arrow()
        manifest = json.loads((dest / "manifest.json").read_text())
        lines = [line for file in manifest["quarantine"] for line in (dest / file["name"]).read_text().splitlines()]
    bad_rows = [SimpleNamespace(**json.loads(line)) for line in lines]
    return Result(table, bad_rows, sum(each["empty"] for each in manifest["sources"]), notices, manifest["sources"])


def read_in_chunks(path, chunk_bytes, threads=2, **options):
    """Read with chunks of a given size, which `convert` does not offer, so that a small file has many edges."""
    with captured_notices() as notices, Pool(threads) as pool:
        files = open_files(path, chunk_bytes, **options)
        for readings in (1, 2):
            findings = Findings()
            try:
                parts = list(files.read(files.whole(), pool, findings))
                files.conclude([findings])
            except WrongTypeGuess:
                files.settle_types([findings])
            else:
                assert sum(share.bytes_read for part in parts for share in part.shares) == files.size
                return Result.of(parts, notices, readings)
    raise AssertionError("the types changed after they were settled")


def open_files(path, chunk_bytes, schema=None, **options):
    sources = find_files([str(path)], dest=None, storage_options=None, scratch=Path())
    sizes = patch.multiple("csv2wds.ingest.files", _PEEK_BYTES=chunk_bytes, _chunk_bytes=lambda *_: chunk_bytes)
    with sizes if chunk_bytes else nullcontext():
        return FileInput(sources, CsvOptions(**options), schema)


@contextmanager
def captured_notices():
    """Give a list that holds, once the block has ended, the notices that were logged in it."""
    notices, handler = [], BufferingHandler(1 << 30)
    logging.getLogger("csv2wds").addHandler(handler)
    try:
        yield notices
    finally:
        logging.getLogger("csv2wds").removeHandler(handler)
    notices += [record.getMessage() for record in handler.buffer]
    assert len(set(notices)) == len(notices)
