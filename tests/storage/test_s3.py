import json
import re
import sys
import tempfile

import numpy as np
import pandas as pd
import pytest

import csv2wds
from csv2wds.storage import aws, open_store
from tests.conftest import S3
from tests.storage.places import epoch, files_in, files_on, loader, scripted, through, upload
from tests.support.data import numbered, write_csv_files
from tests.support.processes import command
from tools import servers
from tools.proxy import Proxy

pytestmark = pytest.mark.slow


@pytest.fixture
def no_keys(monkeypatch):
    monkeypatch.delenv("AWS_ACCESS_KEY_ID")
    monkeypatch.delenv("AWS_SECRET_ACCESS_KEY")


def keys_used(proxy):
    return [re.search(r"Credential=(\w+)/", request.headers["Authorization"])[1] for request in proxy.log]


def test_a_dataset_on_s3_is_the_one_that_disk_gets(s3, tmp_path, monkeypatch):
    source = write_csv_files(tmp_path / "csv", 1000, files=2)
    monkeypatch.setenv("AWS_ENDPOINT_URL", s3.endpoint)
    for dest in (s3.url, tmp_path / "out"):
        command("convert", source, "-o", dest, "--shard-rows", 400)
    assert files_on(s3) == files_in(tmp_path / "out")
    assert "is sound" in command("verify", s3.url).output


def test_a_shard_streams_to_s3_with_no_local_copy(any_s3, tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    monkeypatch.chdir(tmp_path)
    values, seen = np.random.default_rng(0).random((14, 1 << 19)), []

    def frames():
        for part in values:
            yield pd.DataFrame({"x": part})
            seen.append(sum(map(len, files_in(tmp_path).values())))
        assert any("partNumber" in request.query for request in proxy.log)

    with Proxy(any_s3.endpoint) as proxy:
        csv2wds.convert(frames(), any_s3.url, storage_options=through(proxy, any_s3))
    assert seen == [0] * 14
    assert np.array_equal(csv2wds.Dataset(any_s3.url, any_s3.options).to_arrow()["x"], values.ravel())


@pytest.mark.parametrize("source", ["", "/", "/part-*.csv"])
def test_a_prefix_or_a_glob_is_a_source(s3, tmp_path, source):
    upload(s3, files_in(write_csv_files(tmp_path / "csv", 110, files=11)))
    upload(S3(s3.endpoint, s3.prefix + "-sibling"), {"part-0.csv": b"other\n1\n"})
    made = csv2wds.convert(s3.url + source, tmp_path / "out", storage_options=s3.options)
    assert made.to_arrow()["id"].to_pylist() == list(range(110))


def test_a_listing_goes_on_past_its_first_page():
    def answer(request):
        more = "continuation-token=next" not in request.path
        token = "<NextContinuationToken>next</NextContinuationToken>" * more
        entry = f"<Contents><Key>data/{'ab'[not more]}</Key><Size>1</Size><ETag>e</ETag></Contents>"
        body = f"<ListBucketResult><IsTruncated>{str(more).lower()}</IsTruncated>{token}{entry}</ListBucketResult>"
        return 200, {}, body.encode()

    with scripted(answer) as url:
        assert [entry.name for entry in open_store("s3://bucket/data", {"endpoint_url": url}).list()] == ["a", "b"]


@pytest.mark.parametrize("chosen_by", ["variable", "option"])
def test_a_profile_gives_keys_and_endpoint(seaweedfs, tmp_path, monkeypatch, no_keys, chosen_by):
    (tmp_path / "config").write_text(f"[profile work]\nendpoint_url = {seaweedfs.endpoint}\n")
    (tmp_path / "keys").write_text(
        f"[work]\naws_access_key_id = {servers.KEY}\naws_secret_access_key = {servers.SECRET}\n"
    )
    monkeypatch.setenv("AWS_CONFIG_FILE", str(tmp_path / "config"))
    monkeypatch.setenv("AWS_SHARED_CREDENTIALS_FILE", str(tmp_path / "keys"))
    monkeypatch.delenv("AWS_ENDPOINT_URL")
    # Should the profile's endpoint be missed, the request must still not leave this machine.
    monkeypatch.setenv("https_proxy", "http://127.0.0.1:9")
    if chosen_by == "variable":
        monkeypatch.setenv("AWS_PROFILE", "work")
    options = {"profile": "work"} if chosen_by == "option" else None
    assert len(csv2wds.convert(numbered(10), seaweedfs.url, storage_options=options).to_arrow()) == 10


def test_the_spellings_of_boto3_and_s3fs_work(seaweedfs, no_keys):
    keys = {"aws_access_key_id": servers.KEY, "aws_secret_access_key": servers.SECRET}
    options = {**keys, "client_kwargs": {"endpoint_url": seaweedfs.endpoint, "region_name": "us-east-1"}}
    assert len(csv2wds.convert(numbered(10), seaweedfs.url, storage_options=options).to_arrow()) == 10


def test_a_public_bucket_is_read_unsigned(s3, dataset, request):
    s3.bucket = f"public-{s3.prefix}"
    s3.client.create_bucket(Bucket=s3.bucket)
    upload(s3, files_in(dataset()))
    allow = {"Effect": "Allow", "Principal": "*", "Action": "s3:GetObject", "Resource": f"arn:aws:s3:::{s3.bucket}/*"}
    s3.client.put_bucket_policy(Bucket=s3.bucket, Policy=json.dumps({"Version": "2012-10-17", "Statement": [allow]}))
    with Proxy(s3.endpoint) as proxy:
        assert epoch(s3.url, storage_options={"endpoint_url": proxy.url, "anon": True}) == epoch(dataset())
        request.getfixturevalue("no_keys")
        assert epoch(s3.url, storage_options={"endpoint_url": proxy.url}) == epoch(dataset())
    assert not any("Authorization" in sent.headers for sent in proxy.log)


@pytest.mark.parametrize(
    ("wrong", "cause"),
    [
        ({"secret": "hush"}, "The secret key is wrong"),
        ({"key": "hush"}, "does not know this access key"),
        ({"anon": True}, "went unsigned"),
    ],
)
def test_wrong_keys_are_refused_at_once_with_the_cause(seaweedfs, wrong, cause):
    with Proxy(seaweedfs.endpoint) as proxy:
        options = through(proxy, seaweedfs, **wrong)
        for action in (csv2wds.Dataset, lambda url, **more: csv2wds.convert(numbered(5), url, **more)):
            with pytest.raises(csv2wds.Error, match=f"{seaweedfs.url}.*access refused.*{cause}") as caught:
                action(seaweedfs.url, storage_options=options)
            assert "hush" not in str(caught.value)
    assert len(proxy.log) <= 4


def test_a_missing_bucket_is_named_as_the_cause(moto):
    with pytest.raises(csv2wds.Error, match="no such bucket"):
        csv2wds.convert(numbered(5), "s3://absent/data", storage_options=moto.options)


def test_a_bucket_in_another_region_is_found():
    def answer(request):
        if "/eu-west-3/s3/" in request.headers["Authorization"]:
            return 200, {}, b"data"
        return 400, {"x-amz-bucket-region": "eu-west-3"}, b"<Error><Code>AuthorizationHeaderMalformed</Code></Error>"

    with scripted(answer) as url:
        assert open_store("s3://bucket", {"endpoint_url": url, "retry_seconds": 0}).read("file") == b"data"


def test_a_rewritten_credentials_file_is_read_when_the_keys_expire(moto, dataset, tmp_path, monkeypatch, request):
    upload(moto, files_in(dataset()))
    request.getfixturevalue("no_keys")
    monkeypatch.setenv("AWS_SHARED_CREDENTIALS_FILE", str(tmp_path / "keys"))
    clean = loader(dataset())

    def issue(key):
        text = f"[default]\naws_access_key_id = {key}\naws_secret_access_key = s\naws_session_token = t\n"
        (tmp_path / "keys").write_text(text)
        proxy.faults = lambda sent: None if f"={key}/" in sent.headers["Authorization"] else "expired"

    with Proxy(moto.endpoint) as proxy:
        issue("first")
        reading = loader(moto.url, storage_options={"endpoint_url": proxy.url})
        for key in ("second", "third"):
            issue(key)
            assert epoch(reading) == epoch(clean)
        assert set(keys_used(proxy)) == {"first", "second", "third"}
        proxy.faults = lambda _: "expired"
        with pytest.raises(csv2wds.Error, match="temporary keys have expired"):
            epoch(reading)


def test_keys_that_expire_during_a_conversion_are_renewed(moto, tmp_path, monkeypatch):
    def frames():
        yield numbered(100)
        monkeypatch.setenv("AWS_ACCESS_KEY_ID", "renewed")
        proxy.faults = lambda sent: None if "=renewed/" in sent.headers["Authorization"] else "expired"
        yield numbered(100, 100)

    with Proxy(moto.endpoint) as proxy:
        made = csv2wds.convert(frames(), moto.url, storage_options={"endpoint_url": proxy.url})
        assert made.to_arrow()["id"].to_pylist() == list(range(200))
    assert "expired" in [sent.fault for sent in proxy.log]


def test_a_credential_process_is_asked_again_before_its_keys_end(moto, tmp_path, monkeypatch, request):
    upload(moto, {"file": b"data"})
    request.getfixturevalue("no_keys")
    (tmp_path / "issue.py").write_text(
        "import json, time\n"
        "end = time.strftime('%Y-%m-%dT%H:%M:%SZ', time.gmtime(time.time() + 300))\n"
        "print(json.dumps(dict(Version=1, AccessKeyId=f'k{time.time_ns()}', SecretAccessKey='s', Expiration=end)))"
    )
    (tmp_path / "config").write_text(f"[default]\ncredential_process = {sys.executable} -S {tmp_path}/issue.py\n")
    monkeypatch.setenv("AWS_CONFIG_FILE", str(tmp_path / "config"))
    monkeypatch.setattr(aws, "_SIGNATURE_SECONDS", 0)
    with Proxy(moto.endpoint) as proxy:
        store = open_store(moto.url, {"endpoint_url": proxy.url})
        assert store.read("file") == store.read("file") == b"data"
        with pytest.raises(csv2wds.Error, match="not found"):  # Keys that keep changing are no reason to retry.
            store.read("other")
    assert len(set(keys_used(proxy))) == len(proxy.log) == 3
