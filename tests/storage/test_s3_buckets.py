"""Buckets and stores with rules of their own, which a proxy in front of a real server enforces."""

import base64
import hashlib
import random
from email.utils import formatdate

import pytest

import csv2wds
from csv2wds.storage import lease, open_store
from tests.storage.places import epoch, files_in, files_on, scripted, through, unfinished_uploads, upload
from tests.support.data import numbered
from tools.proxy import Answer, Proxy, s3_error

pytestmark = pytest.mark.slow

BIG = random.Random(0).randbytes(9 << 20)  # two parts
DENIED = s3_error(403, "AccessDenied")


def header(request, name):
    return {key.lower(): value for key, value in request.headers.items()}.get(name)


def starts_object(request):
    return (request.method == "PUT" and not request.query) or (request.method == "POST" and request.query == "uploads")


def round_trip(s3, options):
    """Makes every kind of request."""
    made = csv2wds.convert(numbered(100), s3.url, storage_options=options)
    assert sorted(row for batch in epoch(made) for row in batch) == list(range(100))
    store = open_store(s3.url, options)
    with store.create("big") as write:
        write(BIG)
    assert store.read("big", 8 << 20, 100) == BIG[8 << 20 :][:100]


@pytest.mark.parametrize(
    ("options", "allows"),
    [
        ({"requester_pays": True}, lambda sent: header(sent, "x-amz-request-payer") == "requester"),
        (
            {"headers": {"X-Team": "a"}},
            lambda sent: header(sent, "x-team") == "a" and "x-team" in header(sent, "authorization"),
        ),
        (
            {"s3_additional_kwargs": {"ServerSideEncryption": "aws:kms", "SSEKMSKeyId": "k"}},
            lambda sent: (header(sent, "x-amz-server-side-encryption-aws-kms-key-id") == "k") == starts_object(sent),
        ),
    ],
    ids=["requester pays", "headers", "SSE-KMS"],
)
def test_an_option_reaches_the_requests_that_need_it(moto, options, allows):
    with Proxy(moto.endpoint, lambda sent: None if allows(sent) else DENIED) as proxy:
        with pytest.raises(csv2wds.Error, match=r"access refused.*'requester_pays'"):
            round_trip(moto, through(proxy, moto))
        proxy.log.clear()
        round_trip(moto, through(proxy, moto, **options))
    assert not any(sent.fault for sent in proxy.log)


def test_headers_are_signed_as_the_store_expects(seaweedfs):
    round_trip(seaweedfs, seaweedfs.options | {"requester_pays": True, "headers": {"X-Team": "a"}})


def test_a_bucket_with_object_lock_gets_the_checksums_that_it_asks_for(moto):
    needed = "<Message>Content-MD5 OR x-amz-checksum- HTTP header is required for Put Object requests</Message>"

    def require_checksum(sent):
        return (
            s3_error(400, "InvalidRequest", needed)
            if sent.method == "PUT" and not header(sent, "content-md5")
            else None
        )

    with Proxy(moto.endpoint, require_checksum) as proxy:
        round_trip(moto, through(proxy, moto, retry_seconds=0))
    sums = {header(sent, "content-md5") for sent in proxy.log}
    assert base64.b64encode(hashlib.md5(BIG[8 << 20 :]).digest()).decode() in sums


@pytest.mark.parametrize(
    "refusal",
    [
        s3_error(400, "AuthorizationHeaderMalformed", "<Region>eu-west-3</Region>"),
        s3_error(
            400,
            "AuthorizationHeaderMalformed",
            "<Message>'us-east-1' is wrong; expecting &apos;eu-west-3&apos;</Message>",
        ),
        s3_error(307, "TemporaryRedirect", headers={"x-amz-bucket-region": "eu-west-3", "Location": "/elsewhere"}),
        s3_error(307, "TemporaryRedirect", "<Endpoint>tests.s3-eu-west-3.amazonaws.com</Endpoint>", {"Location": "/x"}),
    ],
)
def test_the_buckets_region_is_found_wherever_the_store_names_it(moto, refusal):
    with Proxy(
        moto.endpoint, lambda sent: None if "/eu-west-3/" in header(sent, "authorization") else refusal
    ) as proxy:
        made = csv2wds.convert(numbered(10), moto.url, storage_options=through(proxy, moto, retry_seconds=0))
        assert len(made.to_arrow()) == 10


def test_a_redirect_to_a_signed_copy_is_followed_without_our_keys(dataset, web):
    mirror = web(dataset())
    with scripted(lambda sent: (307, {"Location": mirror.url + sent.path.removeprefix("/bucket")}, b"")) as url:
        options = {"endpoint_url": url, "key": "k", "secret": "s", "token": "t"}
        assert epoch("s3://bucket", storage_options=options) == epoch(dataset())
    assert not {"authorization", "x-amz-security-token"} & {
        name.lower() for each in mirror.log for name in each.headers
    }


def test_the_stores_own_message_is_shown_without_our_secrets():
    message = "<Message>Not valid for the object&apos;s storage class (hush)</Message>"
    with Proxy("http://127.0.0.1:9", lambda _: s3_error(403, "InvalidObjectState", message)) as proxy:
        store = open_store("s3://bucket", {"endpoint_url": proxy.url, "key": "k1", "secret": "s1", "token": "hush"})
        for action in (store.read, lambda name: store.put(name, b"")):
            with pytest.raises(csv2wds.Error, match=r"object's storage class \(\.\.\.\)\)\. The file is archived"):
                action("file")


@pytest.mark.parametrize("refused", ['"', ""], ids=["quoted", "any"])
def test_a_lease_is_renewed_and_taken_over_on_a_store_that_refuses_if_match(moto, monkeypatch, refused):
    def refuse(sent):
        etag = header(sent, "if-match")
        return s3_error(412, "PreconditionFailed") if etag and refused in etag else None

    upload(moto, {".csv2wds-lock": b"of a killed run"})
    monkeypatch.setattr(lease, "STALE_SECONDS", 0.0)
    with Proxy(moto.endpoint, refuse) as proxy, open_store(moto.url, through(proxy, moto)).lock() as renew:
        taken = files_on(moto)
        renew()
        assert files_on(moto) != taken != {".csv2wds-lock": b"of a killed run"}
    assert files_on(moto) == {}


@pytest.mark.parametrize("wait", ["7", formatdate(1_000_007, usegmt=True)])
def test_reads_and_writes_wait_as_long_as_the_store_asks(moto, monkeypatch, wait):
    busy = s3_error(503, "SlowDown", headers={"Retry-After": wait, "Date": formatdate(1_000_000, usegmt=True)})
    with Proxy(moto.endpoint, lambda sent: None if sent.attempt else busy) as proxy:
        store, pauses = open_store(moto.url, through(proxy, moto)), []
        monkeypatch.setattr(store._session.retrier.cancelled, "wait", pauses.append)
        store.put("file", b"data")
        assert (store.read("file"), pauses) == (b"data", [7, 7])


@pytest.mark.parametrize("prefix", ["./x", "a/../x", "a//x"])
def test_a_key_is_read_as_it_was_written(prefix):
    with Proxy("http://127.0.0.1:9", lambda _: Answer(200)) as proxy:
        store = open_store(f"s3://bucket/{prefix}", {"endpoint_url": proxy.url})
        store.put("file", b"")
        store.read("file")
    assert [sent.path for sent in proxy.log] == [f"/bucket/{prefix}/file"] * 2


@pytest.mark.parametrize("conflicts", [1, 2])
def test_an_upload_that_meets_a_conflict_is_finished_or_given_up_at_once(moto, conflicts):
    def conflict(sent):
        is_completion = sent.method == "POST" and "uploadId" in sent.query
        return s3_error(409, "ConditionalRequestConflict") if is_completion and sent.attempt < conflicts else None

    with Proxy(moto.endpoint, conflict) as proxy:
        try:
            with open_store(moto.url, through(proxy, moto)).create("big") as write:
                write(BIG)
        except csv2wds.Error as error:
            assert "Run the same command again" in str(error)
    assert (files_on(moto), unfinished_uploads(moto)) == ({"big": BIG} if conflicts == 1 else {}, [])


def test_only_the_manifest_is_marked_as_not_to_be_cached(moto):
    csv2wds.convert(numbered(10), moto.url, storage_options=moto.options)
    heads = {name: moto.client.head_object(Bucket=moto.bucket, Key=f"{moto.prefix}/{name}") for name in moto.names()}
    assert {name: head["CacheControl"] for name, head in heads.items() if "CacheControl" in head} == {
        "manifest.json": "no-cache"
    }


@pytest.fixture
def by_host_name(monkeypatch, dataset):
    """A proxy that serves a dataset for any host, since these kinds of bucket are named in the host."""
    files, log = files_in(dataset()), []

    def answer(sent):
        log.append(sent)
        if sent.path.endswith("?session"):
            keys = (
                "<SessionToken>session</SessionToken><SecretAccessKey>s</SecretAccessKey><AccessKeyId>k</AccessKeyId>"
            )
            keys += "<Expiration>2120-01-01T00:00:00Z</Expiration>"
            return 200, {}, f"<CreateSessionResult><Credentials>{keys}</Credentials></CreateSessionResult>".encode()
        if "list-type" in sent.path:
            entries = [f"<Contents><Key>data/{name}</Key><Size>1</Size><ETag>e</ETag></Contents>" for name in files]
            return 200, {}, f"<ListBucketResult>{''.join(entries)}</ListBucketResult>".encode()
        return 200, {}, files[sent.path.rpartition("/")[2]]

    with scripted(answer) as url:
        monkeypatch.setenv("http_proxy", url)
        yield {"endpoint_url": "http://localhost:9"}, log


def test_an_access_point_is_named_by_its_arn(by_host_name, dataset):
    options, log = by_host_name
    url = "s3://arn:aws:s3:eu-west-3:123456789012:accesspoint/point/data"
    assert epoch(url, storage_options=options) == epoch(dataset())
    assert log[0].path == "http://point-123456789012.localhost:9/data/manifest.json"
    assert all("/eu-west-3/s3/" in sent.headers["Authorization"] for sent in log)


def test_s3_express_gets_one_session_and_is_listed_by_whole_folders(by_host_name, dataset):
    (options, log), url = by_host_name, "s3://fast--use1-az4--x-s3/data"
    assert epoch(url, storage_options=options) == epoch(dataset())
    assert log[0].path.endswith("?session")
    for sent in log[1:]:
        assert sent.headers["x-amz-s3session-token"] == "session" and "/s3express/" in sent.headers["Authorization"]
    assert len(list(open_store(url, options).list("shard-"))) == 4
    assert "prefix=data%2F&" in f"{log[-1].path}&"
