"""What is particular to the stores on fsspec. test_stores.py and test_writers.py also run on Google's and Azure's."""

import json
import logging
import sys
import threading
import uuid
from concurrent.futures import CancelledError, ThreadPoolExecutor

import fsspec
import pytest

import csv2wds
from csv2wds.storage import lease, open_store, public_url
from tests.storage.places import convert_keyed, epoch, files_in, id_batches, keyed_views, loader
from tests.support.clouds import Hub
from tests.support.data import numbered, write_csv_files
from tests.support.processes import command, python
from tests.support.web import Web
from tools import servers
from tools.proxy import Answer, Proxy

pytestmark = pytest.mark.slow


@pytest.fixture(params=["gs", "az"])
def cloud(request, new_cloud_folder):
    return new_cloud_folder(request.param)


def is_upload(request):
    return request.method in ("PUT", "POST")


def test_a_dataset_in_a_cloud_is_the_one_that_disk_gets(cloud, tmp_path):
    source = write_csv_files(tmp_path / "csv", 1000, files=2)
    for dest in (cloud.url, tmp_path / "out"):
        csv2wds.convert(source, dest, shard_rows=400, storage_options=cloud.options)
    assert cloud.files() == files_in(tmp_path / "out")
    assert "no-cache" in str(cloud.driver.info(f"{cloud.url}/manifest.json"))


def test_the_command_takes_its_settings_from_the_drivers_own_variables(cloud, tmp_path):
    cloud.upload(files_in(write_csv_files(tmp_path / "csv", 90, files=3)))
    variables = {
        "STORAGE_EMULATOR_HOST": cloud.endpoint,
        "AZURE_STORAGE_CONNECTION_STRING": servers.azure_connection_string(cloud.endpoint),
    }
    done = python("-m", "csv2wds", "convert", f"{cloud.url}/*.csv", "-o", f"{cloud.url}-out", env=variables)
    assert "Traceback" not in done.stderr and "Unclosed" not in done.stderr
    assert csv2wds.Dataset(f"{cloud.url}-out", cloud.options).to_arrow()["id"].to_pylist() == list(range(90))


def test_each_store_of_a_job_gets_the_options_under_its_scheme(new_cloud_folder, tmp_path):
    google, azure = map(new_cloud_folder, ("gs", "az"))
    google.upload(files_in(write_csv_files(tmp_path / "csv", 90, files=3)))
    options = {"gcs": google.options, "az": azure.options, "s3": {"anon": True}, "retry_seconds": 60}
    made = csv2wds.convert(google.url, azure.url, storage_options=options)
    assert made.to_arrow()["id"].to_pylist() == list(range(90))


def test_reads_are_retried_counted_and_cached(cloud, dataset, tmp_path):
    cloud.upload(files_in(dataset()))
    with Proxy(cloud.endpoint) as proxy:
        options = cloud.options_at(proxy.url) | {"timeout": 0.5}
        reading, clean = loader(cloud.url, storage_options=options, cache_dir=tmp_path), loader(dataset())
        faults = {"0": "slow_down", "1": "reset", "2": "cut", "3": "stall"}
        proxy.faults = lambda request: None if request.attempt else faults.get(request.path[-5])
        assert epoch(reading) == epoch(clean)
        assert {request.fault for request in proxy.log} >= set(faults.values())
        assert reading.metrics.retries
        proxy.log.clear()
        assert epoch(reading) == epoch(clean)
        assert proxy.log == []


def test_closing_a_session_breaks_its_stalled_read(cloud):
    cloud.upload({"file": b"data"})
    with Proxy(cloud.endpoint, {"stall": 1}) as proxy, ThreadPoolExecutor() as pool:
        session = open_store(cloud.url, cloud.options_at(proxy.url) | {"timeout": 3600}).session()
        read = pool.submit(session.read, "file", 0, 4)
        assert proxy.stalled.wait(60)
        session.close()
        with pytest.raises(CancelledError):
            read.result()


def test_an_upload_whose_answer_is_lost_is_known_as_our_own(cloud):
    lost = set()

    def lose_first_answers(request):
        if is_upload(request) and len(lost) < files:
            lost.add(len(lost))
            return "lost"
        return None

    with Proxy(cloud.endpoint, lose_first_answers) as proxy:
        store, files = open_store(cloud.url, cloud.options_at(proxy.url) | {"timeout": 0.5}), 1
        with store.lock() as check:
            files = 2
            with store.create("file") as write:
                write(b"data")
            check()
    assert (cloud.files(), len(lost)) == ({"file": b"data"}, 2)


def test_a_dead_writers_lock_is_taken_over_by_one_writer_and_the_dead_one_stops(cloud, monkeypatch):
    monkeypatch.setattr(lease, "STALE_SECONDS", 0.0)
    monkeypatch.setattr(lease, "RENEW_SECONDS", 3600)

    def frames():
        yield numbered(300)
        csv2wds.convert(numbered(50, 1000), cloud.url, storage_options=cloud.options)
        yield numbered(300, 300)

    with pytest.raises(csv2wds.Error, match=r"another csv2wds.*\.csv2wds-lock"):
        csv2wds.convert(frames(), cloud.url, shard_rows=100, storage_options=cloud.options)
    assert csv2wds.Dataset(cloud.url, cloud.options).to_arrow()["id"].to_pylist() == list(range(1000, 1050))


def test_a_lock_that_changes_just_before_it_is_taken_over_stays_its_holders(cloud, monkeypatch):
    monkeypatch.setattr(lease, "STALE_SECONDS", 0.0)
    cloud.upload({".csv2wds-lock": b"old"})

    def renew_first(request):
        if is_upload(request):
            cloud.upload({".csv2wds-lock": b"renewed"})

    with Proxy(cloud.endpoint, renew_first) as proxy, pytest.raises(csv2wds.Error, match="another csv2wds"):
        csv2wds.convert(numbered(5), cloud.url, storage_options=cloud.options_at(proxy.url))
    assert cloud.files() == {".csv2wds-lock": b"renewed"}


def test_a_refusal_is_not_retried_and_shows_no_secret(cloud, caplog):
    caplog.set_level(logging.DEBUG, "csv2wds")
    secret = servers.azure_connection_string("").split(";")[1].partition("=")[2]
    refusal = Answer(403, json.dumps({"error": {"message": f"no entry for {secret}"}}))
    with Proxy(cloud.endpoint, lambda _: refusal) as proxy, pytest.raises(csv2wds.Error) as caught:
        csv2wds.Dataset(cloud.url, cloud.options_at(proxy.url) | ({"hint": secret} if cloud.scheme == "gs" else {}))
    assert f"{cloud.url}/manifest.json: access refused" in str(caught.value)
    assert secret not in f"{caught.value} {caplog.text}" and "retrying" not in caplog.text


@pytest.fixture
def hub(tmp_path, monkeypatch):
    monkeypatch.setattr(pytest.importorskip("huggingface_hub.constants"), "HF_HUB_OFFLINE", False)
    (folder := tmp_path / "repository").mkdir()
    with Web(folder) as cdn, Hub(folder, cdn) as hub:
        hub.options = {"endpoint": hub.url}
        yield hub


@pytest.mark.parametrize("repository", ["me/data", "me/data@v1"])
def test_the_hub_is_asked_once_for_each_shard_and_its_token_goes_no_further(hub, repository):
    made = csv2wds.convert(numbered(4000), hub.folder / "train", block_rows=20, shard_rows=2000)
    hub.token = "hf_hush"
    options, url = hub.options | {"token": hub.token}, f"hf://datasets/{repository}/train"
    reading, clean = loader(url, storage_options=options), loader(made)
    for _ in range(2):
        assert epoch(reading) == epoch(clean)
    assert sum(path.endswith(".tar") for path in hub.asked) == 2
    assert len(hub.cdn.shard_requests()) > 50
    assert not any("Authorization" in request.headers for request in hub.cdn.log)
    assert epoch(url, storage_options=options, num_workers=2) == epoch(made, num_workers=2)
    with pytest.raises(csv2wds.Error, match="no dataset at hf://"):
        csv2wds.Dataset(url, hub.options)


def test_views_of_a_dataset_on_the_hub_give_the_batches_of_those_on_disk(hub):
    made = convert_keyed(hub.folder / "train")

    def batches(dataset):
        return [id_batches(view, size) for view, size in zip(keyed_views(dataset), (40, 1, 8), strict=True)]

    streamed = batches(csv2wds.Dataset("hf://datasets/me/data/train", hub.options))
    assert [len(view) for view in streamed] == [7, 28, 7]
    assert streamed == batches(made)


@pytest.mark.parametrize("source", ["", "/raw", "/raw/part-*.csv", "/raw/part-{1..3}.csv", "/all.parquet"])
def test_files_on_the_hub_are_sources(hub, tmp_path, source):
    if "parquet" in source:
        numbered(90).to_parquet(hub.folder / "all.parquet")
    else:
        write_csv_files(hub.folder / "raw", 90, files=3)
    made = csv2wds.convert(f"hf://datasets/me/data{source}", tmp_path / "out", storage_options=hub.options)
    assert made.to_arrow()["id"].to_pylist() == list(range(90))


def test_any_other_fsspec_url_is_a_source_and_a_dataset_but_no_destination(dataset, tmp_path):
    root, memory = f"memory://{uuid.uuid4().hex}", fsspec.filesystem("memory")
    for folder, local in (("data", dataset()), ("raw", write_csv_files(tmp_path / "csv", 90, files=3))):
        memory.pipe({f"{root}/{folder}/{name}": data for name, data in files_in(local).items()})
    assert epoch(f"{root}/data", num_workers=2) == epoch(dataset(), num_workers=2)
    assert csv2wds.convert(f"{root}/raw", tmp_path / "out").to_arrow()["id"].to_pylist() == list(range(90))
    assert "can only be read" in command("convert", tmp_path / "csv", "-o", f"{root}/new", expect=2).output
    memory.rm(root, recursive=True)


def test_a_driver_with_one_connection_is_used_by_one_thread_and_opened_again_when_it_breaks(dataset):
    files, opened, busy = files_in(dataset()), [], threading.Lock()

    class Fragile(fsspec.AbstractFileSystem):
        protocol = "fragile"

        def __init__(self, password):
            super().__init__()
            opened.append(password)

        def cat_file(self, path, start=None, end=None):
            assert busy.acquire(blocking=False)
            threading.Event().wait(0.001)
            busy.release()
            if len(opened) == 1 and path.endswith(".tar"):
                raise ConnectionResetError
            return files[path.rpartition("/")[2]][start:end]

    fsspec.register_implementation("fragile", Fragile, clobber=True)
    assert epoch("fragile://data", storage_options={"password": "hush"}) == epoch(dataset())
    assert opened == ["hush"] * 2


@pytest.mark.parametrize(
    ("url", "driver", "advice"),
    [
        ("gs://bucket/data", "gcsfs", r"pip install 'csv2wds\[gcs\]'"),
        ("abfs://box/data", "adlfs", r"pip install 'csv2wds\[azure\]'"),
        ("hf://datasets/me/data", "huggingface_hub", r"pip install 'csv2wds\[hf\]'"),
        ("oci://bucket/data", "ocifs", "pip install ocifs"),
    ],
)
def test_a_missing_driver_is_named_with_its_install_command(monkeypatch, url, driver, advice):
    monkeypatch.setitem(sys.modules, driver, None)
    with pytest.raises(csv2wds.Error, match=advice):
        csv2wds.Dataset(url)


def test_an_azure_url_keeps_its_container_and_takes_no_secret():
    pytest.importorskip("adlfs")
    assert public_url(url := "abfs://box@account.dfs.core.windows.net/data") == url
    for url in ("az://box/data?sv=1&sig=hush", "az://me:hush@box/data"):
        with pytest.raises(csv2wds.Error, match=r"^az://box/data: put the key"):
            csv2wds.Dataset(url)


@pytest.mark.parametrize("url", ["simplecache::memory://data", "zip://data::all.zip"])
def test_a_chained_url_is_refused_by_name(url):
    with pytest.raises(csv2wds.Error, match="chained URLs"):
        csv2wds.Dataset(url)


def test_a_bucket_that_does_not_exist_is_named(cloud):
    with pytest.raises(csv2wds.Error, match="no such bucket or container"):
        csv2wds.convert(numbered(5), cloud.url.replace("://", "://absent"), storage_options=cloud.options)
