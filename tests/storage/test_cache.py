import os
import shutil
from pathlib import Path
from unittest.mock import Mock

import pytest

import csv2wds
from csv2wds.hashing import checksum
from csv2wds.storage.cache import Cache
from tests.storage.places import epoch, full_disk, loader
from tests.support.data import numbered
from tests.support.processes import python

BLOCKS = 30  # in the dataset: shards of 300 rows, in blocks of 37


def entries(folder):
    return sorted(Path(folder).glob("blocks/*/*"))


def rows(batches):
    return sorted(row for batch in batches for row in batch)


@pytest.mark.slow
@pytest.mark.parametrize("workers", [0, 2])
def test_a_second_epoch_fetches_no_block(dataset, web, tmp_path, workers):
    server, clean = web(dataset()), loader(dataset(), num_workers=workers)
    reading = loader(server.url, cache_dir=tmp_path, num_workers=workers)
    assert epoch(reading) == epoch(clean)
    fetched, first = len(server.shard_requests()), reading.metrics
    assert epoch(reading) == epoch(clean)
    assert len(server.shard_requests()) == fetched > 0
    assert reading.metrics.bytes == first.bytes > 0
    assert reading.metrics.cache_hits >= first.cache_hits + BLOCKS


def test_datasets_with_the_same_names_and_url_do_not_collide(web, tmp_path):
    server = web(tmp_path / "served")
    for first in (0, 5000):
        shutil.rmtree(server.folder, ignore_errors=True)
        csv2wds.convert(numbered(200, first), server.folder, block_rows=50)
        [batch] = csv2wds.Loader(server.url, 200, shuffle=False, cache_dir=tmp_path / "cache")
        assert batch["id"].tolist() == list(range(first, first + 200))


def test_damaged_entries_heal(dataset, web, tmp_path):
    server = web(dataset())
    clean = epoch(server.url, cache_dir=tmp_path)
    sound = {path: path.read_bytes() for path in entries(tmp_path)}
    assert len(sound) == BLOCKS
    damages = (lambda data: data[:-1], lambda data: data + b"x", lambda data: data[::-1], lambda _: b"")
    for path, damage in zip(sound, damages, strict=False):
        path.write_bytes(damage(sound[path]))
    (tmp_path / "blocks/ledger").write_bytes(b"nonsense")
    reading = loader(server.url, cache_dir=tmp_path)
    assert epoch(reading) == clean
    assert reading.metrics.cache_hits == BLOCKS - len(damages)
    assert {path: path.read_bytes() for path in entries(tmp_path)} == sound


@pytest.mark.slow
def test_a_cache_smaller_than_the_dataset_stays_within_its_size(dataset, web, tmp_path):
    (tmp_path / "mine").write_bytes(bytes(50_000))
    reading = loader(web(dataset()).url, cache_dir=tmp_path, cache_size=10_000, num_workers=2)
    for _ in range(2):
        assert rows(epoch(reading)) == list(range(1000))
        assert 5000 < sum(path.stat().st_size for path in entries(tmp_path)) <= 10_000
    assert (tmp_path / "mine").exists()


def test_the_entry_unused_for_longest_goes_first(tmp_path):
    cache, blocks = Cache(str(tmp_path), 450), [bytes([n]) * 100 for n in range(5)]
    for age, block in enumerate(blocks[:4]):
        cache.put(checksum(block), block)
        os.utime(next(path for path in entries(tmp_path) if path.read_bytes() == block), (age, age))
    cache.get(checksum(blocks[0]), 100)
    cache.put(checksum(blocks[4]), blocks[4])
    assert [cache.get(checksum(block), 100) == block for block in blocks] == [True, False, True, True, True]


SHARING = """
import glob, os, random, sys
from csv2wds.storage.cache import Cache
from csv2wds.storage.locks import file_lock

cache = Cache(sys.argv[1], 50_000)
for seed in range(4):
    if not os.fork():
        hits = 0
        for number in random.Random(seed).choices(range(100), k=400):
            block, found = bytes([number]) * 1000, cache.get(number << 56, 1000)
            assert found in (None, block)
            hits += found == block
            cache.put(number << 56, block)
            if number < 5:
                with file_lock(sys.argv[1] + "/blocks/ledger"):
                    assert len(glob.glob(sys.argv[1] + "/blocks/*/*")) <= 50
        os._exit(not hits)
assert [os.wait()[1] for _ in range(4)] == [0] * 4
"""


@pytest.mark.slow
def test_processes_that_share_a_cache_see_whole_entries_and_keep_it_bounded(tmp_path):
    assert not python("-c", SHARING, tmp_path).stderr
    used = sum(path.stat().st_size for path in entries(tmp_path))
    assert 40_000 < used == int((tmp_path / "blocks/ledger").read_bytes()) <= 50_000


def test_a_full_disk_only_turns_caching_off(dataset, web, tmp_path, caplog):
    server = web(dataset())
    with full_disk(500):
        batches = epoch(server.url, cache_dir=tmp_path)
    assert batches == epoch(dataset())
    assert "without adding to the cache" in caplog.text
    assert [path.name for path in tmp_path.rglob("*") if path.is_file()] == ["ledger"]


def test_a_cache_dir_that_cannot_be_made_only_turns_caching_off(dataset, web, tmp_path, caplog):
    (tmp_path / "file").touch()
    assert epoch(web(dataset()).url, cache_dir=tmp_path / "file") == epoch(dataset())
    assert "without adding to the cache" in caplog.text


def test_the_cache_works_on_a_file_system_with_no_locks(dataset, tmp_path, monkeypatch):
    monkeypatch.setattr("fcntl.flock", Mock(side_effect=OSError))
    reading, clean = loader(dataset(), cache_dir=tmp_path), loader(dataset())
    assert epoch(reading) == epoch(clean)
    fetched = reading.metrics.bytes
    assert (epoch(reading), reading.metrics.bytes) == (epoch(clean), fetched)
