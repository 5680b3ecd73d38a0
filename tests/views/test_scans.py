"""What views fetch, from real servers, and what their scans keep."""

import shutil

import numpy as np
import pandas as pd
import pytest

import csv2wds
from csv2wds import Dataset, Error, Loader, Numeric
from csv2wds.dataset import scan
from csv2wds.plan import order
from tests.support.promises import assert_once, loaders, run, seen

ROWS = 60_000


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """40 blocks of about 100 KB, sorted by `id` and `key`."""
    noise = {f"x{at}": np.random.default_rng(at).random(ROWS) for at in range(8)}
    frame = pd.DataFrame(
        {"id": range(ROWS), "key": np.arange(ROWS) // 70, "side": ["a", "a", "b"] * (ROWS // 3), **noise}
    )
    csv2wds.convert(frame, path := tmp_path_factory.mktemp("wide"), block_rows=1500, shard_rows=6000)
    return path


@pytest.fixture(autouse=True)
def cache(monkeypatch, tmp_path):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    return tmp_path / "cache/csv2wds/scans"


def share(server, folder):
    sent = sum(request.sent for request in server.shard_requests())
    server.log.clear()
    return sent / sum(file.stat().st_size for file in folder.glob("*.tar"))


def test_a_filter_fetches_its_column_and_its_blocks_and_is_scanned_once(folder, web):
    server = web(folder)
    assert_once(6000, run(loaders(Dataset(server.url).filter("id < 6000"), 1, batch_size=500, columns=["id", "x0"])))
    assert 0.1 <= share(server, folder) <= 0.15
    assert len(Loader(Dataset(server.url).filter("id < 6000"), 500)) == 12
    assert share(server, folder) == 0


def test_what_needs_no_values_needs_no_scan(folder, web):
    data = Dataset([(server := web(folder)).url, server.url])
    assert len(Loader(data.fold(0, of=4)[0].sample(0.5).windows(2), 1)) == 45_000 - 1
    assert share(server, folder) == 0


@pytest.mark.parametrize("make", [lambda data: data.windows(24), lambda data: data.groups("key")])
def test_windows_and_groups_fetch_few_blocks_twice(folder, web, make):
    view = make(Dataset((server := web(folder)).url))
    assert sum(len(batch["id"]) for batch in Loader(view, 200, columns=["id"])) in (ROWS, ROWS - 23)
    assert share(server, folder) <= 1.2


def test_windows_of_sorted_rows_are_well_mixed_by_buffers_that_hold_a_part_of_them(dataset, monkeypatch):
    monkeypatch.setattr(order, "_BUFFER_BYTES", 80 * 8192)
    view = Dataset(dataset(24_000, block_rows=100, shard_rows=24_000)).windows(24)
    loader = Loader(view, 256, columns={"id": Numeric("id", rows=0)}, output="numpy", drop_last=True)
    means = [batch["id"].mean() for _ in range(3) for batch in loader]
    assert '"stratum":3' in (next(iter(loader)) and loader.state_dict()["sources"])
    assert np.var(means) <= 2 * np.var(np.arange(len(view))) / 256


def test_a_buffer_holds_few_blocks_even_where_they_have_few_samples(tmp_path, monkeypatch):
    monkeypatch.setattr(order, "_UNSHUFFLED_BUFFER_BLOCKS", 4)
    rows = np.arange(20_000)
    frame = pd.DataFrame({"id": rows, "kept": (rows % 200 == 0) | (rows >= 12_000)})
    data, read = csv2wds.convert(frame, tmp_path / "data", block_rows=200), []
    for view in (data.filter("kept == true"), data):
        next(iter(loader := Loader(view, 1, shuffle=False)))
        read.append(loader.metrics.bytes)
    assert read[0] <= 2.1 * read[1]


def test_damage_in_a_column_that_is_fetched_alone_is_found(folder, tmp_path, web):
    shutil.copytree(folder, tmp_path / "copy")
    value, shard = Dataset(folder)[7000]["x0"], tmp_path / "copy/shard-000001.tar"
    shard.write_bytes(shard.read_bytes().replace(np.float64(value).tobytes(), np.float64(value / 2).tobytes()))
    with pytest.raises(Error, match="does not match its checksum"):
        len(Dataset(web(tmp_path / "copy").url).filter("x0 > 0.5"))


def test_a_damaged_scan_is_done_again_or_is_an_error(folder, cache):
    assert len(Dataset(folder).filter("side == b")) == 20_000
    (bits,) = cache.glob("*/data")
    bits.write_bytes(bits.read_bytes()[:-1])
    assert Dataset(folder).filter("side == b")[-1]["id"] == ROWS - 1
    bits.write_bytes(bits.read_bytes()[::-1])
    with pytest.raises(Error, match=r"is damaged\. Delete it"):
        Dataset(folder).filter("side == b").to_arrow()


def test_a_loaders_cache_dir_holds_the_scans(folder, cache, tmp_path):
    view = Dataset(folder).filter("id >= 10")
    loader = Loader(view, 8, columns={"x": Numeric("x0", True)}, balance="side", cache_dir=tmp_path / "own")
    assert len(loader.dataset) == ROWS - 10
    assert len(list(tmp_path.glob("own/scans/*"))) == 3 and not cache.exists()


def test_a_long_scan_shows_its_progress(folder, monkeypatch, caplog):
    monkeypatch.setattr(scan, "_SECONDS_BETWEEN_LINES", 0)
    len(Dataset(folder).filter("x1 > 0.5"))
    assert f"Scanning 'x1' of {folder}: 40%" in caplog.text


@pytest.mark.slow
def test_views_work_from_s3_joined_with_http_and_disk(folder, any_s3, serve):
    data = Dataset(folder)
    csv2wds.convert(data.filter("id < 9000"), any_s3.url, block_rows=1500, storage_options=any_s3.options)
    parts = [Dataset(any_s3.url, any_s3.options), Dataset(serve(folder)).filter("id >= 9000", "id < 12000")]
    view = Dataset([*parts, data.filter("id >= 12000", "id < 15000")]).filter("side == a").groups("key")
    groups = [batch["id"].tolist() for batch in Loader(view, 1, columns=["id"])]
    assert sorted(groups) == [
        [row for row in range(at, min(at + 70, 15_000)) if row % 3 < 2] for at in range(0, 15_000, 70)
    ]


@pytest.mark.slow
def test_views_work_from_servers_with_and_without_ranges(folder, serve_real):
    view = Dataset(serve_real(folder)).filter("key < 10").windows(70, by="key")
    found = seen(run(loaders(view, 2, batch_size=3, columns=["id"])))
    assert sorted(found.elements()) == [tuple(range(at, at + 70)) for at in range(0, 700, 70)]
