"""A large file on disk is read in whole lines. Its rows do not depend on that, or on where the reads end."""

import csv
import gzip
import io

import numpy as np
import pytest

import csv2wds
from csv2wds.ingest.archives import members
from csv2wds.ingest.csv.text import LineReader
from csv2wds.ingest.discovery import find_files
from csv2wds.ingest.notices import Notices

CHUNK_BYTES = 1 << 17


@pytest.mark.parametrize("line_break", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize(("word", "longest"), [("word ", 20), ('a "line"\n', 20), ("é\r\n", 9), ("long ", 30_000)])
def test_the_rows_are_those_that_were_written(tmp_path, monkeypatch, line_break, word, longest):
    monkeypatch.setattr("csv2wds.ingest.files._chunk_bytes", lambda *_: CHUNK_BYTES)
    lengths = np.random.default_rng(0).integers(1, longest, 3_000_000 // (len(word) * longest))
    texts = [word * length + "." for length in lengths.tolist()]
    writer = csv.writer(text := io.StringIO(), lineterminator=line_break, quoting=csv.QUOTE_NONNUMERIC)
    writer.writerows([("id", "text"), *enumerate(texts)])
    (tmp_path / "rows.csv").write_bytes(content := text.getvalue().encode().rstrip())
    (tmp_path / "rows.csv.gz").write_bytes(gzip.compress(content, 1))
    assert len(content) > 1 << 20
    for name in ("rows.csv", "rows.csv.gz"):
        table = csv2wds.convert(tmp_path / name, tmp_path / f"{name}.shards").to_arrow()
        assert table.to_pydict() == {"id": list(range(len(texts))), "text": texts}


def test_chunks_after_the_first_are_the_buffers_themselves(tmp_path):
    content = "".join(f"{row},{row * row}\n" for row in range(600_000)).encode()
    (tmp_path / "rows.csv").write_bytes(content)
    (source,) = find_files([str(tmp_path / "rows.csv")], dest=None, storage_options=None, scratch=tmp_path)
    size = 2 << 20
    (buffers,) = (list(member.buffers) for member in members(source, Notices(), chunk_bytes=size))
    lines = LineReader(iter(buffers))
    chunks = list(iter(lambda: lines.take(size, slack=size // 16), b""))
    assert b"".join(chunks) == content
    assert len(chunks) > 3
    assert all(chunk is buffer for chunk, buffer in zip(chunks[1:], buffers[2:], strict=True))
