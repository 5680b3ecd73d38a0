import base64
import gc
import tempfile
from collections import Counter

import pytest

import csv2wds
from csv2wds.storage import open_store, public_url, retry
from tests.storage.places import epoch, files_in, loader, scripted
from tests.support.data import write_csv_files
from tools import servers
from tools.proxy import Proxy


@pytest.mark.slow
@pytest.mark.parametrize("workers", [0, 2])
def test_a_server_with_no_ranges_sends_each_shard_once(dataset, tmp_path, monkeypatch, workers):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    with servers.python_http(dataset()) as url, Proxy(url) as proxy:
        reading = loader(proxy.url, num_workers=workers)
        assert epoch(reading) == epoch(dataset(), num_workers=workers)
        assert sorted(row for batch in epoch(reading) for row in batch) == list(range(1000))
    assert Counter(request.path for request in proxy.log) == {
        f"/{name}": 1 for name in files_in(dataset()) if not name.startswith("values")
    }
    assert list(tmp_path.glob("csv2wds-*"))
    del reading
    gc.collect()
    assert not list(tmp_path.glob("csv2wds-*"))


def test_a_200_for_a_range_that_is_the_whole_file_does_not_turn_ranges_off():
    def answer(request):
        asked.append(request.headers["Range"])
        if asked[-1] == "bytes=0-99":
            return 200, {"Accept-Ranges": "bytes", "Content-Length": 6}, b"abcdef"
        return 206, {"Content-Range": "bytes 2-3/6"}, b"cd"

    asked = []
    with scripted(answer) as url:
        store = open_store(url)
        assert (store.read("file", 0, 100), store.read("file", 2, 2)) == (b"abcdef", b"cd")
    assert asked == ["bytes=0-99", "bytes=2-3"]


def test_a_server_that_sends_no_length_and_no_ranges_works(dataset):
    files = files_in(dataset())
    with scripted(lambda request: (200, {}, files[request.path[1:]])) as url:
        assert epoch(url) == epoch(dataset())


def test_another_range_than_was_asked_for_is_never_taken():
    with scripted(lambda _: (206, {"Content-Range": "bytes 0-1/6"}, b"ab")) as url:
        store = open_store(url, {"retry_seconds": 0})
        with pytest.raises(csv2wds.Error, match="another range"):
            store.read("file", 2, 2)


@pytest.mark.slow
def test_a_query_string_a_login_and_headers_reach_every_request(dataset, web, tmp_path):
    server, query = web(dataset()), "sig=a%2Fb+c&se=2030-01-01T00:00Z"
    url = f"{server.url}/?{query}".replace("://", "://me:p%40ss@")
    options = {"headers": {"X-Token": "t"}}
    assert epoch(url, storage_options=options, num_workers=2) == epoch(dataset(), num_workers=2)
    assert len(csv2wds.Dataset(url, options).stats["label"].values) == 3
    bare = url.replace("/?", "/shard-{000000..000003}.tar?")
    assert len(list(csv2wds.Loader(bare, 10, resample=True, steps_per_epoch=3, storage_options=options))) == 3
    sources = web(write_csv_files(tmp_path / "csv", 90, files=2))
    pattern = f"{sources.url}/part-{{1..2}}.csv?{query}".replace("://", "://me:p%40ss@")
    assert len(csv2wds.convert(pattern, tmp_path / "out", storage_options=options)) == 90
    assert {request.path[1:] for request in server.log} >= set(files_in(dataset()))
    sent = {(each.query, each.headers["authorization"], each.headers["X-Token"]) for each in server.log + sources.log}
    assert sent == {(query, "Basic " + base64.b64encode(b"me:p@ss").decode(), "t")}


def test_a_redirect_is_followed_but_our_secrets_stay_behind(dataset, web):
    mirror = web(dataset())
    with scripted(lambda request: (302, {"Location": mirror.url + request.path}, b"")) as url:
        options = {"headers": {"X-Token": "t"}}
        assert epoch(url.replace("://", "://me:pass@"), storage_options=options) == epoch(dataset())
    assert not {"authorization", "x-token"} & {name.lower() for request in mirror.log for name in request.headers}


def test_a_redirect_loop_is_an_error():
    with scripted(lambda _: (302, {"Location": "/again"}, b"")) as url, pytest.raises(csv2wds.Error, match="loop"):
        csv2wds.Dataset(url)


def test_a_file_that_changes_between_two_connections_is_an_error():
    versions = iter([(200, {"ETag": "1", "Content-Length": 8}, b"old "), (200, {"ETag": "2"}, b"new data")])
    with scripted(lambda _: next(versions)) as url, pytest.raises(csv2wds.Error, match="changed while"):
        open_store(url).read("file")


def test_an_address_where_nothing_listens_is_not_retried_for_long(monkeypatch):
    monkeypatch.setattr(retry, "_FIRST_CONTACT_SECONDS", 0.1)
    host = f"127.0.0.1:{servers.free_port()}"
    for url, options in ((f"http://{host}/data", None), ("s3://bucket/data", {"endpoint_url": f"http://{host}"})):
        with pytest.raises(csv2wds.Error, match=r"cannot connect.*Check the address") as caught:
            csv2wds.Dataset(url, options)
        assert host in str(caught.value)


@pytest.mark.parametrize(
    ("url", "shown"),
    [
        ("https://me:pass@host/a?token=x", "https://host/a"),
        ("https://me:p@ss@host:8/a", "https://host:8/a"),
        ("https://me:pa/ss@host/a", "https://host/a"),
        ("https://me:pa?ss@host/a?token=x", "https://host/a"),
        ("s3://KEY:SEC/RET@bucket/a", "s3://bucket/a"),
        ("http://host:80/a@b?c=d@e", "http://host:80/a@b"),
        ("http://host?c=d@e", "http://host"),
        ("http://[::1]:80/a@b", "http://[::1]:80/a@b"),
        ("s3://bucket/a:b/c@d?", "s3://bucket/a:b/c@d?"),
    ],
)
def test_a_url_is_shown_without_its_secrets(url, shown):
    assert public_url(url) == shown


@pytest.mark.parametrize(
    ("url", "options", "advice"),
    [
        ("minio://bucket/data?hush", None, "use s3://"),
        ("http:///data", None, "not a valid URL"),
        ("http://me:hush/hush@127.0.0.1:9/data", None, "needs escaping"),
        ("s3://key:hush@bucket/data", None, "names a bucket only"),
        ("s3://bucket", {"endpoint": "hush"}, "'endpoint_url'"),
        ("s3://bucket", {"secret": "hush"}, "both 'key' and 'secret'"),
        ("s3://bucket", {"key": "hush\n", "secret": "hush"}, "one line"),
        ("s3://bucket", {"profile": "nobody"}, "nobody"),
        ("s3://bucket", {"anon": "false"}, r"\['anon'\] must be True or False"),
        ("s3://bucket", {"s3_additional_kwargs": {"Encryption": "hush"}}, "'Encryption' cannot be set"),
        ("s3://bucket", "hush", "must be a dict"),
        ("http://127.0.0.1:9", {"headers": {"X-Token": "hush\n"}}, "one line"),
        ("http://127.0.0.1:9", {"headers": {"X-Token: hush": ""}}, "must map names"),
        ("http://127.0.0.1:9", {"timeout": 0}, "above 0"),
        ("http://127.0.0.1:9", {"ca_bundle": "/no/such/file"}, "file of certificates"),
    ],
)
def test_a_wrong_url_or_option_gets_advice_and_shows_no_secret(url, options, advice):
    with pytest.raises(csv2wds.Error, match=advice) as caught:
        csv2wds.Dataset(url, options)
    assert "hush" not in str(caught.value)


@pytest.mark.parametrize("length", [{}, {"Content-Length": 4}])
def test_a_busy_page_with_status_200_is_waited_out_and_leaves_ranges_on(length):
    def answer(request):
        asked.append(request.headers["Range"])
        if 1 < len(asked) < 5:
            return 200, {"Content-Type": "text/html; charset=utf-8", **length}, b"busy"
        return 206, {"Content-Range": "bytes 20-21/60"}, b"cd"

    asked = []
    with scripted(answer) as url:
        store = open_store(url)
        assert [store.read("file", 20, 2) for _ in range(3)] == [b"cd"] * 3
    assert (asked, store.retries) == (["bytes=20-21"] * 6, 3)
