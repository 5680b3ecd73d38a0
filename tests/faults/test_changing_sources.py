"""A source that changes while it is read, or that ends early, never gives a dataset of other rows than its own."""

import gzip
import io
import os
import re
import zipfile
from functools import cache

import numpy as np
import pandas as pd
import pytest

import csv2wds
from csv2wds.conversion.options import ConvertOptions
from csv2wds.conversion.run import run
from tests.conftest import S3
from tests.storage.places import scripted, slow, upload

ROWS = 20_000
NAMES = ["data.csv", "data.csv.gz", "data.zip", "data.jsonl", "data.parquet"]


@pytest.fixture(autouse=True)
def _small_pieces(monkeypatch):
    """Treat kilobytes as megabytes, so that most of a small file is still unread when its first rows are written."""
    monkeypatch.setattr("csv2wds.ingest.files._PEEK_BYTES", 4096)
    monkeypatch.setattr("csv2wds.ingest.files._CHUNK_BYTES", 32 << 10)
    monkeypatch.setattr("csv2wds.ingest.reader._SMALL_FILE_BYTES", 1024)
    monkeypatch.setattr("csv2wds.ingest.archives._READ_BYTES", 32 << 10)
    monkeypatch.setattr("csv2wds.shards.blocks._GROUP_BYTES", 6 << 10)


@cache
def content(name, version, rows=ROWS):
    """Versions with the same number of rows have the same size."""
    frame = pd.DataFrame({"id": np.arange(rows) + 10**14, "version": version})
    if name.endswith(".parquet"):
        return frame.to_parquet(compression=None, row_group_size=2000)
    if name.endswith(".jsonl"):
        return frame.to_json(orient="records", lines=True).encode()
    text = frame.to_csv(index=False).encode()
    if name.endswith(".zip"):
        with zipfile.ZipFile(sink := io.BytesIO(), "w") as archive:
            archive.writestr("data.csv", text)
        return sink.getvalue()
    return gzip.compress(text, 0) if name.endswith(".gz") else text


def write_old(path):
    path.write_bytes(content(path.name, 1))
    os.utime(path, (1000, 1000))
    return path


def overwrite(path, data, mode="r+b"):
    with path.open(mode) as file:
        file.write(data)


def replace(path):
    path.with_name("new").write_bytes(content(path.name, 2))
    path.with_name("new").replace(path)


CHANGES = {
    "same size": lambda path: overwrite(path, content(path.name, 2)),
    "rewritten": lambda path: overwrite(path, content(path.name, 222)),
    "truncated": lambda path: os.truncate(path, path.stat().st_size * 3 // 4),
    "grown": lambda path: overwrite(path, content(path.name, 1)[-18:], "ab"),
    "replaced": replace,
    "deleted": os.unlink,
}


def convert_during(change, source, dest, after_rows=0, **options):
    """Convert, and make the change once so many rows have been read."""
    pending = [change]

    def on_progress(_stage, _done, _total, rows):
        if pending and rows > after_rows:
            pending.pop()()

    run(str(source), ConvertOptions(str(dest), threads=1, **options), on_progress)


def changed(name):
    return pytest.raises(csv2wds.Error, match=f"{re.escape(name)}: the file changed while it was being read")


@pytest.mark.parametrize("change", CHANGES)
@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("place", ["disk", *slow("http")])
def test_a_file_that_changes_is_an_error_that_names_it_and_leaves_nothing(tmp_path, serve, place, name, change):
    path = write_old(tmp_path / name)
    with changed(name):
        source = path if place == "disk" else f"{serve(tmp_path)}/{name}"
        convert_during(lambda: CHANGES[change](path), source, tmp_path / "out")
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    ("name", "line"),
    [("data.jsonl", b'{"another key": 1}\n'), ("data.jsonl", b'{"id": {"a": 1}}\n'), ("data.csv", b"\x81\x8d,1\n")],
    ids=["a new key", "a nested object", "another encoding"],
)
def test_a_fault_that_the_change_brought_is_blamed_on_the_change(tmp_path, name, line):
    path, lines = write_old(tmp_path / name), content(name, 1).splitlines(keepends=True)
    with changed(name):
        convert_during(
            lambda: overwrite(path, b"".join([*lines[:-100], line, *lines[-100:] * 300])), path, tmp_path / "out"
        )


@pytest.mark.slow
@pytest.mark.parametrize("s3", ["moto"], indirect=True)
@pytest.mark.parametrize("name", NAMES)
def test_an_object_on_s3_that_is_replaced_or_deleted_is_an_error(s3, tmp_path, name):
    for change in (
        lambda: upload(s3, {name: content(name, 2)}),
        lambda: s3.client.delete_object(Bucket=s3.bucket, Key=f"{s3.prefix}/{name}"),
    ):
        upload(s3, {name: content(name, 1)})
        with changed(name):
            convert_during(change, s3.url, tmp_path / "out", storage_options=s3.options)
        assert not (tmp_path / "out").exists()


@pytest.mark.parametrize("place", ["disk", "http", *slow("moto")])
def test_a_small_file_that_changes_between_its_listing_and_its_turn_is_an_error(request, tmp_path, serve, place):
    names = [f"{number:02d}.csv" for number in range(40)]
    s3 = S3(request.getfixturevalue("_s3_endpoints")(place), tmp_path.name) if place == "moto" else None

    def put(name, version):
        (tmp_path / name).write_bytes(data := content(name, version, ROWS if name == names[0] else 10))
        os.utime(tmp_path / name, (version, version))
        if s3:
            upload(s3, {name: data})

    for name in names:
        put(name, 1)
    source = s3.url if s3 else f"{tmp_path if place == 'disk' else serve(tmp_path)}/{{00..39}}.csv"
    with changed("38.csv"):
        convert_during(lambda: put("38.csv", 2), source, tmp_path / "out", storage_options=s3 and s3.options)


@pytest.mark.parametrize("options", [{}, {"shuffle": True}, {"split": "a=0.5,b=0.5"}])
def test_a_rerun_keeps_no_row_of_another_version_even_if_the_file_is_put_back(tmp_path, options):
    path, options = write_old(tmp_path / "data.csv"), {"shard_rows": 1000, **options}
    with changed(path.name):
        after_rows = 0 if "shuffle" in options else 10_000
        convert_during(lambda: CHANGES["same size"](path), path, tmp_path / "out", after_rows, **options)
    made = csv2wds.convert(write_old(path), tmp_path / "out", **options)
    tables = [each.to_arrow() for each in (made.values() if "split" in options else [made])]
    assert [version for table in tables for version in table["version"].to_pylist()] == [1] * ROWS


def test_a_rerun_keeps_no_row_of_the_old_version(tmp_path):
    path = write_old(tmp_path / "data.csv")
    with changed(path.name):
        convert_during(lambda: CHANGES["same size"](path), path, tmp_path / "out", 10_000, shard_rows=1000)
    assert list((tmp_path / "out").glob("*.tar"))
    assert csv2wds.convert(path, tmp_path / "out", shard_rows=1000).to_arrow()["version"].to_pylist() == [2] * ROWS


def test_a_dataset_that_is_overwritten_while_it_is_a_source_is_an_error(tmp_path):
    def make(version):
        frame = pd.DataFrame({"version": [version] * 100})
        return csv2wds.convert(frame, tmp_path / "source", block_rows=1, overwrite=True).url

    with pytest.raises(csv2wds.Error, match=r"source/shard-\d+\.tar"):
        convert_during(lambda: make(2), make(1), tmp_path / "out")
    assert not (tmp_path / "out").exists()


def cutting(data, *, resumes, length):
    """Answers of a server that knows the size, but ends each body early, and may give `length` for what it sends."""

    def answer(request):
        asked = re.fullmatch(r"bytes=(\d+)-(\d*)", request.headers.get("Range", ""))
        if not asked or not (asked[2] or resumes):
            half = data[: len(data) // 2 + 5]
            return 200, {"Content-Length": len(half)} if length else {}, half
        start = int(asked[1])
        body = data[start : int(asked[2] or start + len(data) // 5) + 1]
        return 206, {"Content-Range": f"bytes {start}-{start + len(body) - 1}/{len(data)}"}, body

    return answer


@pytest.mark.parametrize("name", ["data.csv", "data.csv.gz", "data.jsonl"])
@pytest.mark.parametrize("rows", [20, 5000])
def test_a_download_that_ends_before_its_known_size_goes_on_from_there(tmp_path, name, rows):
    with scripted(cutting(content(name, 1, rows), resumes=True, length=False)) as url:
        made = csv2wds.convert(f"{url}/{name}", tmp_path)
    assert made.to_arrow()["id"].to_pylist() == list(range(10**14, 10**14 + rows))


@pytest.mark.parametrize(("length", "message"), [(False, "the body was cut short"), (True, "the file changed")])
@pytest.mark.parametrize("rows", [20, ROWS])
def test_a_download_that_cannot_reach_its_known_size_is_an_error(tmp_path, rows, length, message):
    with (
        scripted(cutting(content("data.csv", 1, rows), resumes=False, length=length)) as url,
        pytest.raises(csv2wds.Error, match=f"data.csv: {message}"),
    ):
        csv2wds.convert(f"{url}/data.csv", tmp_path / "out", storage_options={"retry_seconds": 0.1})
    assert not (tmp_path / "out").exists()


def test_a_signed_url_that_expires_during_its_download_still_converts(tmp_path):
    data, expired = content("data.csv", 1), []

    def answer(_request):
        return (403, {}, b"") if expired else (200, {"Content-Length": len(data), "ETag": "1"}, data)

    with scripted(answer) as url:
        convert_during(lambda: expired.append(True), f"{url}/data.csv", tmp_path)
    assert len(csv2wds.Dataset(tmp_path)) == ROWS
