"""The same guarantees on disk, nginx, http.server, moto, SeaweedFS, and the emulators of Google and Azure."""

import errno
import io
import pickle
import random
import uuid
from contextlib import ExitStack

import pytest

import csv2wds
from csv2wds.storage import NotFound, open_store
from tests.conftest import S3, need
from tests.storage.places import (
    convert_keyed,
    epoch,
    files_in,
    files_on,
    id_batches,
    keyed_views,
    loader,
    slow,
    unfinished_uploads,
    upload,
)
from tests.support.data import numbered, write_csv_files
from tools import servers

DATA = random.Random(0).randbytes(200_000)


@pytest.fixture(scope="module", params=["disk", *slow("nginx", "python_http", "moto", "seaweedfs", "gs", "az")])
def publish(request, tmp_path_factory, _s3_endpoints, new_cloud_folder):
    """Puts files somewhere new, and gives the URL and the storage options."""
    root = tmp_path_factory.mktemp("served")
    if request.param == "nginx":
        need("nginx")

    def put(files):
        folder = uuid.uuid4().hex
        if request.param in ("gs", "az"):
            (cloud := new_cloud_folder(request.param)).upload(files)
            return cloud.url, cloud.options
        if request.param in ("moto", "seaweedfs"):
            upload(s3 := S3(_s3_endpoints(request.param), folder), files)
            return s3.url, s3.options
        for name, data in files.items():
            (root / folder / name).parent.mkdir(parents=True, exist_ok=True)
            (root / folder / name).write_bytes(data)
        return f"{base}/{folder}", None

    with ExitStack() as stack:
        served = request.param in ("nginx", "python_http")
        base = stack.enter_context(getattr(servers, request.param)(root)) if served else root
        yield put


def test_a_range_gives_its_bytes_and_comes_back_short_at_the_end(publish):
    store = open_store(*publish({"file": DATA, "empty": b""}))
    for start, length in [(0, 1), (0, 200_000), (0, 200_001), (5, 0), (70_000, 90_000), (199_990, 50), (200_000, 9)]:
        assert store.read("file", start, length) == DATA[start : start + length]
    assert store.read("file", 300_000, 5) == store.read("empty", 0, 5) == store.read("empty") == b""
    assert (store.stat("file").size, store.stat("empty").size) == (200_000, 0)


@pytest.mark.parametrize("start", [0, 123_456, 200_000])
def test_a_stream_runs_from_its_start_to_the_end(publish, start):
    with open_store(*publish({"file": DATA})).open("file", start) as stream:
        assert stream.read(10) + stream.read() == DATA[start:]


def test_a_seekable_file_reads_from_anywhere(publish):
    store = open_store(*publish({"file": DATA}))
    for size in (len(DATA), None):
        with store.open_seekable("file", size) as file:
            assert (file.seek(-10, io.SEEK_END), file.read(99)) == (len(DATA) - 10, DATA[-10:])
            assert (file.seek(5), file.read(3), file.tell()) == (5, DATA[5:8], 8)


def test_odd_names_reach_the_right_file(publish):
    names = ["a b.csv", "a+b.csv", "100%.csv", "a%20b.csv", "é/日本.csv", "day=1/what?#&.csv", "~(x)'*.csv"]
    store = open_store(*publish({name: name.encode() for name in names}))
    assert [store.read(name).decode() for name in names] == names


def test_a_missing_file_is_named_and_not_retried(publish):
    store = open_store(*publish({"file": DATA}))
    for read in (store.read, store.open, store.stat, lambda name: store.read(name, 5, 5)):
        with pytest.raises(NotFound, match=store.locate("other")):
            read("other")
    assert store.retries == 0


def test_a_store_that_was_used_can_be_pickled(publish):
    store = open_store(*publish({"file": DATA}))
    assert store.read("file", 1, 9) == pickle.loads(pickle.dumps(store)).read("file", 1, 9) == DATA[1:10]


def test_a_url_with_no_dataset_says_so(publish):
    with pytest.raises(csv2wds.Error, match=r"no dataset at .* no manifest\.json"):
        csv2wds.Dataset(*publish({"file": DATA}))


@pytest.mark.parametrize("layout", ["blocks", "rows"])
def test_batches_do_not_depend_on_the_store(publish, dataset, layout):
    folder = dataset(layout=layout)
    url, options = publish(files_in(folder))
    assert epoch(url, storage_options=options) == epoch(folder)
    assert csv2wds.Dataset(url, options).take([999, 3])["id"].to_pylist() == [999, 3]


def test_views_do_not_depend_on_the_store(publish, tmp_path):
    convert_keyed(tmp_path)
    rows, groups, windows = keyed_views(csv2wds.Dataset(*publish(files_in(tmp_path))))
    kept = [list(range(at, at + 10)) for at in range(0, 300, 10) if at not in (30, 200)]
    assert rows.to_arrow()["id"].to_pylist() == [row for group in kept for row in group]
    assert sorted(id_batches(groups, 1)) == kept
    assert sorted(window for batch in id_batches(windows, 5) for window in batch) == [
        group[at : at + 9] for group in kept for at in (0, 1)
    ]


@pytest.mark.slow
def test_forked_workers_read_after_their_parent_has(publish, dataset):
    url, options = publish(files_in(dataset()))
    opened = csv2wds.Dataset(url, options)
    assert len(opened.to_arrow()) == 1000
    assert epoch(loader(opened, num_workers=2)) == epoch(dataset(), num_workers=2)
    assert len(opened.to_arrow()) == 1000


def test_csv_files_convert_from_any_store(publish, tmp_path):
    url, options = publish(files_in(write_csv_files(tmp_path / "csv", 900, files=3)))
    made = csv2wds.convert(f"{url}/part-{{1..3}}.csv", tmp_path / "out", storage_options=options)
    assert made.to_arrow().to_pydict() == numbered(900).to_dict("list")


@pytest.fixture(params=["disk", *slow("moto", "seaweedfs", "gs", "az")])
def writable(request, tmp_path, _s3_endpoints, new_cloud_folder):
    """A store, a function that returns its files without going through it, and its storage options."""
    if request.param == "disk":
        return open_store(str(tmp_path)), lambda: files_in(tmp_path), None
    if request.param in ("gs", "az"):
        cloud = new_cloud_folder(request.param)
        return open_store(cloud.url, cloud.options), cloud.files, cloud.options
    s3 = S3(_s3_endpoints(request.param), uuid.uuid4().hex)

    def files():
        return files_on(s3) | {upload["UploadId"]: upload for upload in unfinished_uploads(s3)}

    return open_store(s3.url, s3.options), files, s3.options


@pytest.mark.parametrize("size", [0, 100, 17 << 20])
def test_a_file_appears_whole_or_not_at_all(writable, size):
    (store, files, _), data = writable, (DATA * 90)[:size]
    with pytest.raises(KeyboardInterrupt), store.create("file") as write:
        write(data)
        raise KeyboardInterrupt
    assert files() == {}
    with store.create("file") as write:
        write(data[:50])
        write(data[50:])
        assert "file" not in [entry.name for entry in store.list()]
    assert files() == {"file": data}


@pytest.mark.parametrize("size", [100, 9 << 20])
def test_a_file_is_replaced_only_when_that_is_asked_for(writable, size):
    store, files, _ = writable
    store.put("file", b"first")
    with pytest.raises(csv2wds.Error, match=r"another (csv2wds|writer)"), store.create("file") as write:
        write(bytes(size))
    assert files() == {"file": b"first"}
    store.put("file", b"second")
    assert files() == {"file": b"second"}


def test_two_writers_of_one_name_do_not_mix(writable):
    store, files, _ = writable
    with store.create("file", replace=True) as outer:
        outer(b"a" * 100_000)
        store.put("file", b"b" * 200_000)
        outer(b"a")
    assert files() == {"file": b"a" * 100_001}


def test_listing_finds_what_starts_with_a_prefix(writable):
    store, _, _ = writable
    for name in ("a-1", "a-2/deep", "b"):
        store.put(name, name.encode())
    assert sorted((entry.name, entry.size) for entry in store.list("a-")) == [("a-1", 3), ("a-2/deep", 8)]
    store.delete(["a-1", "never there"])
    assert sorted(entry.name for entry in store.list()) == ["a-2/deep", "b"]


def test_files_that_are_not_ours_outlive_every_kind_of_conversion(writable):
    store, files, options = writable
    names = ["README", "shard-000001.tar", "shard-x.tar", "index-0123456789abcdef.parquet", "sub/shard-000900.tar"]
    theirs = {name: name.encode() for name in names}
    for name, data in theirs.items():
        store.put(name, data)

    def failing():
        yield numbered(500)
        raise ZeroDivisionError

    for mode in ({}, {"append": True}, {"overwrite": True}):
        settings = {"shard_rows": 100, "storage_options": options, **mode}
        with pytest.raises(ZeroDivisionError):
            csv2wds.convert(failing(), store.url, **settings)
        made = csv2wds.convert(numbered(150), store.url, **settings)
    left = files()
    assert {name: left.pop(name) for name in theirs} == theirs
    assert sorted(name.partition("-")[0] for name in left) == ["index", "manifest.json", "shard", "shard", "values"]
    assert made.to_arrow()["id"].to_pylist() == list(range(150))


def test_a_mounted_bucket_that_cannot_rename_is_refused_with_its_cause(tmp_path, monkeypatch):
    def no_rename(*_):
        raise OSError(errno.ENOSYS, "Function not implemented")

    monkeypatch.setattr("os.replace", no_rename)
    with pytest.raises(csv2wds.Error, match=r"cannot rename.*Mountpoint for S3"):
        csv2wds.convert(numbered(10), tmp_path)
    assert files_in(tmp_path) == {}
