"""A manifest or an index is input. Whatever it holds, the outcome is the right rows or a csv2wds.Error."""

import json
import random
from contextlib import suppress
from dataclasses import replace

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import csv2wds
from csv2wds.cli.reports import info_text
from csv2wds.shards.side_files import side_file
from csv2wds.shards.stored import StoredDataset
from tests.storage.places import files_in
from tests.support.data import numbered
from tests.support.processes import command
from tools.proxy import Proxy

ODD_VALUES = [None, True, -1, 0, 1, 1.5, 2**31, 2**63, 10**400, 1e308, -1e308, "", "\x1b[2J", "\ud800", [], [[]], {}]
OUTWARD = ["../shard-000000.tar", "/tmp/shard-000000.tar", "http://127.0.0.1:9/shard-000000.tar", "pipe:true", "a\0"]


@pytest.fixture
def small(tmp_path):
    frame = numbered(40).assign(flag=lambda rows: rows.id % 2 == 0, time=pd.Timestamp("2020-01-01", tz="UTC"))
    csv2wds.convert(frame, tmp_path / "data", shard_rows=20, block_rows=10)
    return tmp_path / "data"


def edit(folder, change):
    manifest = json.loads((folder / "manifest.json").read_text())
    change(manifest)
    (folder / "manifest.json").write_text(json.dumps(manifest))


def places(value):
    """Each container in some JSON, with each of its keys."""
    for key in list(value) if isinstance(value, dict) else range(min(len(value), 6)):
        yield value, key
        if isinstance(value[key], dict | list) and key != "histogram":
            yield from places(value[key])


def is_right_or_refused(folder, truth):
    """True if it was refused."""
    try:
        opened = csv2wds.Dataset(folder)
        assert opened.to_arrow() == truth
    except csv2wds.Error as error:
        assert str(error).isprintable()
        return True
    with suppress(csv2wds.Error):
        info_text(opened)
        assert all(each.values is None or each.distinct is not None for each in opened.stats.values())
    return False


@pytest.mark.slow
def test_any_field_of_a_manifest_may_be_absurd_or_missing(small):
    truth, manifest = csv2wds.Dataset(small).to_arrow(), json.loads((small / "manifest.json").read_text())
    refused = []
    for holder, key in list(places(manifest)):
        kept = holder[key]
        for value in ODD_VALUES:
            holder[key] = value
            (small / "manifest.json").write_text(json.dumps(manifest))
            refused.append(is_right_or_refused(small, truth))
        if isinstance(holder, dict):
            del holder[key]
            (small / "manifest.json").write_text(json.dumps(manifest))
            refused.append(is_right_or_refused(small, truth))
        holder[key] = kept
    assert 0.5 < np.mean(refused) < 1


@pytest.mark.slow
def test_any_byte_of_a_manifest_may_be_wrong(small):
    truth, sound, luck = csv2wds.Dataset(small).to_arrow(), (small / "manifest.json").read_bytes(), random.Random(0)
    for at in luck.sample(range(len(sound) - 2), 150):
        (small / "manifest.json").write_bytes(sound[:at] + bytes([luck.choice(b'\0\xff9e-"[,')]) + sound[at + 1 :])
        is_right_or_refused(small, truth)
        (small / "manifest.json").write_bytes(sound[:at])
        assert is_right_or_refused(small, truth)


@pytest.mark.parametrize("text", ["[" * 100_000, '{"format": "csv2wds", "rows": ' + "9" * 100_000 + "}", "<html>", "7"])
def test_a_manifest_that_is_nothing_of_the_kind_is_refused(small, text):
    (small / "manifest.json").write_text(text)
    assert "manifest.json is" in command("info", small, expect=1).stderr


@pytest.mark.parametrize("name", OUTWARD)
@pytest.mark.parametrize("file", ["shard", "index", "values"])
def test_a_manifest_that_points_outward_is_refused_and_deletes_nothing(small, file, name):
    (outside := small.parent / "shard-000000.tar").write_bytes((small / "shard-000000.tar").read_bytes())
    edit(small, lambda manifest: (manifest["shards"][0] if file == "shard" else manifest[file]).update(name=name))
    with pytest.raises(csv2wds.Error, match="is not the name of"):
        csv2wds.Dataset(small)
    csv2wds.convert(numbered(5), small, overwrite=True)
    assert outside.exists()


def test_a_newer_format_is_refused_by_name_and_not_overwritten(small):
    edit(small, lambda manifest: manifest.update(format_version=3, shards="in a new way"))
    before = files_in(small)
    for action in (csv2wds.Dataset, lambda url: csv2wds.convert(numbered(5), url, overwrite=True)):
        with pytest.raises(csv2wds.Error, match=r"format_version 3.*Upgrade"):
            action(small)
    assert files_in(small) == before


@pytest.mark.parametrize("text", ['{"name": "a web app"}', "// not even JSON"])
def test_another_programs_manifest_is_not_overwritten(tmp_path, text):
    (tmp_path / "manifest.json").write_text(text)
    with pytest.raises(csv2wds.Error, match="not a csv2wds manifest"):
        csv2wds.convert(numbered(5), tmp_path, overwrite=True)
    assert files_in(tmp_path) == {"manifest.json": text.encode()}


@pytest.mark.parametrize(
    ("change", "fault"),
    [
        (lambda manifest: manifest["shards"][1].update(rows="20"), r"Expected `int`, got `str` at `shards\[1\]\.rows`"),
        (lambda manifest: manifest["shards"][0].update(bytes=5), r"Expected `int` >= 1536 at `shards\[0\]\.bytes`"),
        (lambda manifest: manifest["columns"][2].pop("type"), r"missing required field `type` at `columns\[2\]`"),
    ],
)
def test_the_error_for_a_damaged_manifest_names_the_field(small, change, fault):
    edit(small, change)
    with pytest.raises(csv2wds.Error, match=rf"manifest\.json is damaged: .*{fault}\. Restore it"):
        csv2wds.Dataset(small)


def test_only_overwrite_replaces_a_damaged_manifest(small):
    (small / "manifest.json").write_bytes((small / "manifest.json").read_bytes()[:200])
    for mode in ({}, {"append": True}):
        with pytest.raises(csv2wds.Error, match=r"damaged.*--overwrite"):
            csv2wds.convert(numbered(5), small, **mode)
    assert len(csv2wds.convert(numbered(5), small, overwrite=True).to_arrow()) == 5


def plant(folder, kind, data, **more):
    """A side file whose checksum is right, so that only its content can give it away."""
    file, _ = side_file(kind, 0, data)
    (folder / file.name).write_bytes(data)
    edit(folder, lambda manifest: (manifest[kind].update(name=file.name, bytes=file.bytes), manifest.update(more)))


@pytest.mark.slow
@pytest.mark.parametrize("column", ["shard", "offset", "length", "rows", "decoded", "checksum"])
def test_any_number_in_an_index_may_be_absurd(small, column):
    truth, stored = csv2wds.Dataset(small).to_arrow(), StoredDataset.open(str(small))
    sound = getattr(stored.index, column)
    limits = np.iinfo(sound.dtype)
    for at in range(4):
        for value in {limits.min, limits.max, limits.max - 511, 0, 1, 2, 512, 2**31 - 1} - {sound[at]}:
            index = replace(stored.index, **{column: np.where(np.arange(4) == at, sound.dtype.type(value), sound)})
            plant(small, "index", index.to_parquet(), fingerprint=index.fingerprint(stored.manifest.schema))
            assert is_right_or_refused(small, truth) or column == "decoded"  # It only sizes shuffle buffers.


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["index", "values"])
def test_any_byte_of_a_side_file_may_be_wrong(small, kind):
    truth, sound, luck = csv2wds.Dataset(small).to_arrow(), next(small.glob(f"{kind}-*")).read_bytes(), random.Random(0)
    for at in luck.sample(range(len(sound)), 100):
        plant(small, kind, sound[:at] + bytes([luck.randrange(256)]) + sound[at + 1 :])
        is_right_or_refused(small, truth)


def test_an_index_that_unpacks_to_millions_of_blocks_is_not_unpacked(small):
    one = pq.read_table(next(small.glob("index-*"))).take(np.zeros(200_000, int))
    with pq.ParquetWriter(sink := pa.BufferOutputStream(), one.schema, compression="zstd") as writer:
        for _ in range(10):
            writer.write_table(one)
    plant(small, "index", sink.getvalue().to_pybytes())
    edit(small, lambda manifest: manifest["index"].update(rows=2_000_000))
    with pytest.raises(csv2wds.Error, match="its size or columns"):
        csv2wds.Dataset(small)


@pytest.mark.parametrize(("content", "advice"), [(None, "copy all of its files"), (b"other", "checksum")])
def test_a_missing_or_changed_index_is_named(small, content, advice):
    index = next(small.glob("index-*"))
    index.write_bytes(content) if content else index.unlink()
    with pytest.raises(csv2wds.Error, match=f"{index.name}.*{advice}"):
        csv2wds.Dataset(small)


def test_opening_during_a_commit_gives_the_new_dataset(copy, web):
    def commit_before_the_index_is_sent(request):
        if "index-" in request.path and len(proxy.log) == 2:
            csv2wds.convert(numbered(10, 1000), folder, append=True)

    with Proxy(web(folder := copy()).url, commit_before_the_index_is_sent) as proxy:
        assert len(csv2wds.Dataset(proxy.url).to_arrow()) == 1010
