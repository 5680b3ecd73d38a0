"""Writing to a store that fails, and beside other writers."""

import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

import csv2wds
from csv2wds.storage import lease, open_store
from tests.storage.places import files_in, files_on, through, unfinished_uploads
from tests.support.data import numbered
from tools.proxy import Proxy

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("fault", ["lost", "slow_down", "cut"])
def test_a_conversion_is_exact_when_every_other_request_fails(s3, tmp_path, fault):
    with Proxy(s3.endpoint, lambda request: None if request.attempt % 2 else fault) as proxy:
        for dest in (s3.url, tmp_path):
            csv2wds.convert(numbered(200), dest, shard_rows=100, storage_options=through(proxy, s3))
    assert files_on(s3) == files_in(tmp_path)


def test_an_upload_in_parts_survives_the_loss_of_each_answer(s3):
    data = bytes(range(256)) * (9 << 12)
    with Proxy(s3.endpoint, lambda request: None if request.attempt else "lost") as proxy:
        store = open_store(s3.url, through(proxy, s3))
        with store.create("file") as write:
            write(data)
        store.discard_unfinished(lambda name: name == "file")
    assert files_on(s3) == {"file": data}
    assert unfinished_uploads(s3) == []


def test_a_rerun_clears_its_own_unfinished_uploads_only(s3):
    for name in ("shard-000000.tar", "theirs.bin"):
        s3.client.create_multipart_upload(Bucket=s3.bucket, Key=f"{s3.prefix}/{name}")
    csv2wds.convert(numbered(10), s3.url, storage_options=s3.options)
    assert [upload["Key"] for upload in unfinished_uploads(s3)] == [f"{s3.prefix}/theirs.bin"]


def test_failing_to_tidy_up_after_the_commit_is_only_a_warning(any_s3, caplog):
    csv2wds.convert(numbered(10), any_s3.url, storage_options=any_s3.options)

    def no_deletes(request):
        return "denied" if request.method == "DELETE" and "lock" not in request.path else None

    with Proxy(any_s3.endpoint, no_deletes) as proxy:
        assert (
            len(csv2wds.convert(numbered(5, 10), any_s3.url, append=True, storage_options=through(proxy, any_s3))) == 15
        )
    assert "is whole, but old files are left" in caplog.text
    csv2wds.convert(numbered(5), any_s3.url, overwrite=True, storage_options=any_s3.options)
    assert len(any_s3.names()) == 4


@pytest.fixture(params=["disk", "seaweedfs", "gs", "az"])
def dest(request, tmp_path, monkeypatch):
    if request.param == "disk":
        return {"dest": tmp_path / "out"}
    monkeypatch.setattr(lease, "RENEW_SECONDS", 0.05)
    if request.param in ("gs", "az"):
        cloud = request.getfixturevalue("new_cloud_folder")(request.param)
        return {"dest": cloud.url, "storage_options": cloud.options}
    s3 = request.getfixturevalue("seaweedfs")
    for _ in range(2):  # A server that has just started would hold up the lease.
        s3.client.put_object(Bucket=s3.bucket, Key=f"{s3.prefix}-warm", Body=b"up")
    return {"dest": s3.url, "storage_options": s3.options}


def test_a_second_convert_is_turned_away_while_the_first_is_writing(dest):
    def frames():
        yield numbered(300)
        for mode in ({}, {"overwrite": True}, {"append": True}):
            with pytest.raises(csv2wds.Error, match="another csv2wds is writing here"):
                csv2wds.convert(numbered(300, 1000), **dest, **mode)
        yield numbered(100, 300)

    assert csv2wds.convert(frames(), **dest, shard_rows=100).to_arrow()["id"].to_pylist() == list(range(400))


def test_converts_that_start_together_do_not_mix(dest):
    together = threading.Barrier(4)

    def convert(first):
        together.wait()
        try:
            csv2wds.convert(numbered(300, first), **dest, shard_rows=100)
        except csv2wds.Error as error:
            assert "another csv2wds" in str(error) or "already holds" in str(error)
            return []
        return [first]

    with ThreadPoolExecutor(4) as pool:
        [winner] = [first for won in pool.map(convert, range(0, 4000, 1000)) for first in won]
    made = csv2wds.Dataset(dest["dest"], dest.get("storage_options"))
    assert made.to_arrow()["id"].to_pylist() == list(range(winner, winner + 300))


@pytest.mark.parametrize("file", ["shard-000001.tar", "manifest.json"])
def test_a_writer_that_was_taken_for_dead_writes_nothing_more(any_s3, tmp_path, monkeypatch, short_lease, file):
    """It is cut off in the middle of a write, and another takes over and finishes before its retry."""
    monkeypatch.setattr(lease, "RENEW_SECONDS", 3600)

    def cut_off(request):
        if request.method == "PUT" and request.path.endswith(file) and not request.attempt:
            csv2wds.convert(numbered(50, 1000), any_s3.url, storage_options=any_s3.options)
            return "reset"
        return None

    with Proxy(any_s3.endpoint, cut_off) as proxy, pytest.raises(csv2wds.Error, match="another csv2wds"):
        csv2wds.convert(numbered(300), any_s3.url, shard_rows=100, storage_options=through(proxy, any_s3))
    csv2wds.convert(numbered(50, 1000), tmp_path)
    assert files_on(any_s3) == files_in(tmp_path)
