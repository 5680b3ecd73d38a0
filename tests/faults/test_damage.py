"""Damaged shards: the loader never takes them for data, and `verify` lists them."""

import bz2
import gzip
import io
import json
import lzma
import random
import re
import shutil
import tarfile
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import csv2wds
from csv2wds.dataset.verify import verify
from csv2wds.shards.reader import Traffic
from csv2wds.shards.stored import StoredDataset
from csv2wds.storage import open_store
from csv2wds.wds.tars import tar_tables
from tests.storage.places import epoch, loader
from tests.support.data import numbered
from tests.support.processes import command
from tools.proxy import Proxy

LAYOUTS = pytest.mark.parametrize("layout", ["blocks", "rows"])


def flip(path, at):
    data = bytearray(path.read_bytes())
    data[at] ^= 0x10
    path.write_bytes(data)


def cut(path, size):
    path.write_bytes(path.read_bytes()[:size])


def block(folder, number):
    """Return a block's shard and its offset there."""
    found = pq.read_table(next(folder.glob("index-*"))).to_pylist()[number]
    return folder / f"shard-{found['shard']:06d}.tar", found["offset"]


@LAYOUTS
@pytest.mark.parametrize("served", [False, True])
def test_a_bad_block_is_fetched_again_and_then_named(copy, web, layout, served):
    server = web(folder := copy(layout=layout))
    shard, offset = block(folder, 11)
    flip(shard, offset + 20)
    with pytest.raises(
        csv2wds.Error, match=rf"{shard.name}, block 11 \(at byte {offset}\) does not match its checksum"
    ):
        epoch(server.url if served else folder)
    again = [each for each in server.log if each.headers.get("Range", "").startswith(f"bytes={offset}-")]
    assert len(again) == 3 * served


def test_a_bad_block_is_not_cached(copy, dataset, tmp_path):
    shard, offset = block(folder := copy(), 0)
    flip(shard, offset)
    with pytest.raises(csv2wds.Error, match="checksum"):
        epoch(folder, cache_dir=tmp_path)
    flip(shard, offset)
    assert epoch(folder, cache_dir=tmp_path) == epoch(dataset())


def swap(folder, _):
    first, second = folder / "shard-000001.tar", folder / "shard-000002.tar"
    data = first.read_bytes()
    first.write_bytes(second.read_bytes())
    second.write_bytes(data)


DAMAGES = {
    "swapped": swap,
    "of another dataset": lambda folder, other: shutil.copy(other / "shard-000001.tar", folder),
    "cut between blocks": lambda folder, _: cut(folder / "shard-000001.tar", block(folder, 12)[1] - 512),
    "cut in a block": lambda folder, _: cut(folder / "shard-000001.tar", block(folder, 17)[1] + 100),
    "empty": lambda folder, _: cut(folder / "shard-000001.tar", 0),
    "missing": lambda folder, _: (folder / "shard-000001.tar").unlink(),
}


@pytest.mark.slow
@LAYOUTS
@pytest.mark.parametrize("damage", DAMAGES)
def test_a_cut_or_swapped_shard_is_an_error_and_never_a_short_epoch(copy, web, tmp_path, layout, damage):
    csv2wds.convert(numbered(600, 1), tmp_path / "other", layout=layout, shard_rows=300, block_rows=37)
    DAMAGES[damage](folder := copy(layout=layout), tmp_path / "other")
    for source in (folder, web(folder).url, web(folder, ranges=False).url):
        with pytest.raises(csv2wds.Error, match=r"shard-00000[12]\.tar"):
            epoch(source)
        assert "shard-000001.tar" in command("verify", source, expect=1).stdout


@pytest.mark.slow
def test_a_workers_bad_block_is_the_same_error(copy):
    shard, offset = block(folder := copy(), 20)
    flip(shard, offset)
    with pytest.raises(csv2wds.Error, match=rf"^{shard}, block 20 "):
        epoch(folder, num_workers=2)


def test_a_loader_whose_dataset_is_overwritten_never_gives_the_new_rows(copy):
    reading = loader(folder := copy())
    csv2wds.convert(numbered(1000, 5000), folder, overwrite=True, shard_rows=300, block_rows=37)
    with pytest.raises(csv2wds.Error, match="just replaced"):
        epoch(reading)


def test_verify_lists_every_fault_and_exits_1(copy):
    folder = copy()
    assert "is sound" in command("verify", folder).stdout
    for number, distance in ((1, 9), (5, 9), (19, -500)):
        shard, offset = block(folder, number)
        flip(shard, offset + distance)
    (folder / "shard-000001.tar").unlink()
    flip(folder / "shard-000002.tar", -1)
    with (folder / "shard-000003.tar").open("ab") as shard:
        shard.write(b"more")
    flip(next(folder.glob("values-*")), 50)
    result = command("verify", folder, expect=1)
    expected = [
        r"shard-000001\.tar: .*no such file",
        r"shard-000002\.tar: the tar's end marker is damaged",
        r"shard-000003\.tar: has [\d,]+ bytes, not",
        r"shard-000000\.tar, block 1 .*checksum",
        r"shard-000000\.tar, block 5 .*checksum",
        r"shard-000002\.tar, block 19 .*header is damaged",
        r".*/values-\w+\.parquet is damaged",
    ]
    for pattern, line in zip(expected, result.stdout.splitlines(), strict=True):
        assert re.match(pattern, line)
    assert "has 7 faults" in result.stderr


@pytest.mark.slow
@LAYOUTS
def test_verify_finds_a_flipped_byte_wherever_it_is(copy, layout):
    folder = copy(rows=6, block_rows=3, layout=layout)
    shard = folder / "shard-000000.tar"
    for at in random.Random(0).sample(range(shard.stat().st_size), 60):
        flip(shard, at)
        assert len(command("verify", folder, expect=1).stdout.splitlines()) == 1, at
        flip(shard, at)


def test_verify_checks_counts_and_the_rows_set_aside(tmp_path):
    (tmp_path / "a.csv").write_text("a,b\n1,2\n3,\n4,5,6\n" + "7,8\n" * 20)
    folder = Path(csv2wds.convert(tmp_path / "a.csv", tmp_path / "out", on_bad_rows="quarantine").url)
    manifest = json.loads((folder / "manifest.json").read_text())
    manifest["columns"][1]["missing"] = 0
    (folder / "manifest.json").write_text(json.dumps(manifest))
    flip(next(folder.glob("quarantine-*")), 5)
    counts, quarantine = command("verify", folder, expect=1).stdout.splitlines()
    assert "column 'b' has 1 missing values, not 0" in counts
    assert re.search(r"quarantine-\w+\.jsonl is damaged", quarantine)


def test_verify_reports_progress_and_does_not_call_an_outage_damage(dataset, web):
    with Proxy(web(dataset()).url) as proxy:
        stored, rows = StoredDataset.open(proxy.url, {"retry_seconds": 0}), []
        assert list(verify(stored, lambda _, done: rows.append(done))) == []
        assert rows == [300, 600, 900, 1000]
        proxy.faults = {"error": 1}
        with pytest.raises(csv2wds.Error, match="answered 500"):
            list(verify(stored, lambda *_: None))


def foreign_tar(rows=30, **format):
    """As Python's tarfile writes it: with a folder, a long name, and zeros up to 10 KB."""
    with tarfile.open(fileobj=(sink := io.BytesIO()), mode="w", **format) as tar:
        folder = tarfile.TarInfo("rows")
        folder.type = tarfile.DIRTYPE
        tar.addfile(folder)
        for row in range(rows):
            data = json.dumps({"id": row, "text": "x" * (row * 37)}).encode()
            member = tarfile.TarInfo(f"{'long' * 30 * (row == 3)}{row}.json")
            member.size = len(data)
            tar.addfile(member, io.BytesIO(data))
        end = tar.offset
    return sink.getvalue(), end


def bare_ids(folder, data):
    (folder / "a.tar").write_bytes(data)
    tables = tar_tables(open_store(str(folder)), "a.tar", pa.schema([("id", pa.int64())]), ["id"], Traffic())
    return [row for table in tables for row in table["id"].to_pylist()]


@pytest.mark.parametrize("format", [tarfile.PAX_FORMAT, tarfile.GNU_FORMAT])
def test_a_bare_tar_that_is_cut_anywhere_is_an_error(tmp_path, format):
    data, end = foreign_tar(format=format)
    assert bare_ids(tmp_path, data) == bare_ids(tmp_path, data[: end + 1024]) == list(range(30))
    for size in [*range(0, end + 1024, 512), *range(7, end + 1024, 1531)]:
        with pytest.raises(csv2wds.Error, match=r"a\.tar is cut short"):
            bare_ids(tmp_path, data[:size])


def test_a_bare_tar_with_any_header_damaged_is_an_error(tmp_path):
    data, _ = foreign_tar()
    for member in tarfile.open(fileobj=io.BytesIO(data)):  # noqa: SIM115
        at = member.offset_data - 512
        for header in (b"?" + data[at + 1 : at + 512], bytes(512), b"x" * 512):
            with pytest.raises(csv2wds.Error, match=r"a\.tar is cut short, damaged"):
                bare_ids(tmp_path, data[:at] + header + data[at + 512 :])


@pytest.mark.parametrize(
    "pack",
    [
        gzip.compress,
        lzma.compress,
        bz2.compress,
        lambda data: bz2.compress(data, 1),
        lambda data: pa.compress(data, "zstd", asbytes=True),
    ],
)
def test_a_compressed_bare_tar_that_is_cut_is_an_error(tmp_path, pack):
    packed = pack(foreign_tar()[0])
    assert bare_ids(tmp_path, packed) == list(range(30))
    for size in (len(packed) // 2, len(packed) - 1):
        with pytest.raises(csv2wds.Error, match="cut short"):
            bare_ids(tmp_path, packed[:size])


@pytest.mark.slow
def test_a_loader_of_bare_tars_rides_out_faults_but_not_a_missing_end_marker(copy, web):
    def batches(url):
        pattern = f"{url}/shard-{{000000..000003}}.tar"
        return [batch["id"].tolist() for batch in csv2wds.Loader(pattern, 100, resample=True, steps_per_epoch=20)]

    with Proxy(web(folder := copy()).url, {"cut": 0.5, "reset": 0.1, "slow_down": 0.1}) as proxy:
        assert batches(proxy.url) == batches(folder)
        for shard in folder.glob("*.tar"):
            cut(shard, -1024)
        with pytest.raises(csv2wds.Error, match="end marker"):
            batches(proxy.url)
