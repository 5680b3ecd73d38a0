"""What stands between us and a server: redirects, a CDN's cache, proxies and TLS."""

import datetime
import gzip
import ipaddress
import select
import socket
import ssl
from collections import Counter

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

import csv2wds
from csv2wds.storage import connections, http, open_store, retry
from tests.storage.places import epoch, files_in, loader, scripted
from tests.support.data import numbered
from tools.proxy import Answer, Proxy

SMALL_BLOCKS = {"rows": 4000, "block_rows": 10, "shard_rows": 1000}


def test_a_redirect_is_followed_once_for_each_shard_until_its_target_expires(dataset, web):
    def redirect(sent):
        asked[sent.path] += sent.path.endswith(".tar")
        return 302, {"Location": f"{cdn.url}{sent.path}?{signature}"}, b""

    asked, signature, folder = Counter(), "first", dataset(**SMALL_BLOCKS)
    with (
        Proxy(web(folder).url, lambda sent: None if sent.query == signature else Answer(403)) as cdn,
        scripted(redirect) as url,
    ):
        reading, clean = loader(url), loader(folder)
        for signature, times in (("first", 1), ("first", 1), ("second", 2)):  # noqa: B007
            assert epoch(reading) == epoch(clean)
            assert list((+asked).values()) == [times] * 4
    assert len(cdn.log) > 300 and reading.metrics.retries == 0


def test_reads_share_connections_and_do_not_use_one_that_the_server_has_closed(dataset, web, monkeypatch):
    server, accepted = web(dataset()), []
    monkeypatch.setattr(server, "verify_request", lambda connection, _: accepted.append(connection) or True)
    monkeypatch.setattr(connections, "_SURELY_OPEN_SECONDS", -1)
    store = open_store(server.url, {"retry_seconds": 0})
    first = [store.read("shard-000000.tar", start, 9) for start in range(20)]
    assert len(accepted) == 1
    accepted[0].shutdown(socket.SHUT_RDWR)
    assert [store.read("shard-000000.tar", start, 9) for start in range(20)] == first
    assert len(accepted) == 2


@pytest.mark.parametrize("heeds", ["header", "query"])
def test_an_old_manifest_in_a_cache_is_asked_for_afresh(tmp_path, heeds):
    def cdn(sent):
        name, _, query = sent.path[1:].partition("?")
        is_fresh = query if heeds == "query" else sent.headers["Cache-Control"] == "no-cache"
        if name == "manifest.json" and not is_fresh:
            return 200, {}, old
        return (200, {}, (tmp_path / name).read_bytes()) if (tmp_path / name).exists() else (404, {}, b"")

    csv2wds.convert(numbered(10), tmp_path)
    old = (tmp_path / "manifest.json").read_bytes()
    csv2wds.convert(numbered(5, 10), tmp_path, append=True)
    with scripted(cdn) as url:
        assert csv2wds.Dataset(url).to_arrow()["id"].to_pylist() == list(range(15))


def test_a_manifest_may_come_compressed_or_after_an_error_page(dataset, monkeypatch):
    def answer(sent):
        name = sent.path[1:].partition("?")[0]
        return next(manifests, page) if name == "manifest.json" else (200, {}, files[name])

    monkeypatch.setattr(http, "_PAUSES_FOR_PAGE", (0, 0, 0))
    files, page = files_in(dataset()), (200, {"Content-Type": "text/html"}, b"<html>busy</html>")
    zipped, compressed = {"Content-Encoding": "gzip"}, gzip.compress(files["manifest.json"])
    manifests = iter(
        [page, (200, {}, b"upstream timed out"), (200, zipped, compressed[:99]), (200, zipped, compressed)]
    )
    with scripted(answer) as url:
        assert epoch(url) == epoch(dataset())
        with pytest.raises(csv2wds.Error, match=r"manifest\.json: the server sends a web page"):
            csv2wds.Dataset(url)


def test_a_proxy_needs_no_scheme_and_no_proxy_may_give_a_port(monkeypatch):
    with scripted(lambda _: (200, {}, b"direct")) as url, scripted(lambda sent: (200, {}, sent.path.encode())) as proxy:
        monkeypatch.setenv("http_proxy", proxy.removeprefix("http://"))
        for no_proxy, expected in (("127.0.0.1:9", f"{url}/bucket/file"), (url.removeprefix("http://"), "direct")):
            monkeypatch.setenv("no_proxy", no_proxy)
            for store in (open_store(f"{url}/bucket"), open_store("s3://bucket", {"endpoint_url": url})):
                assert store.read("file").decode() == expected


@pytest.fixture(scope="module")
def certificate(tmp_path_factory):
    """A server's TLS context, and the file that trusts it."""
    key, name = ec.generate_private_key(ec.SECP256R1()), x509.Name.from_rfc4514_string("CN=tests")
    certificate = (
        x509.CertificateBuilder(name, name, key.public_key(), 1, *(datetime.datetime(y, 1, 1) for y in (2020, 2120)))
        .add_extension(x509.SubjectAlternativeName([x509.IPAddress(ipaddress.ip_address("127.0.0.1"))]), False)
        .sign(key, hashes.SHA256())
    )
    pem, bundle = serialization.Encoding.PEM, tmp_path_factory.mktemp("tls") / "bundle.pem"
    private = key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    bundle.write_bytes(certificate.public_bytes(pem) + private)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(bundle)
    return tls, str(bundle)


def test_https_works_with_a_trusted_certificate_for_its_name_and_only_then(dataset, certificate):
    (tls, bundle), files = certificate, files_in(dataset())
    with scripted(lambda request: (200, {}, files[request.path.rpartition("/")[2]]), tls) as url:
        for source, options in ((url, {}), ("s3://bucket/data", {"endpoint_url": url})):
            assert epoch(source, storage_options={**options, "ca_bundle": bundle}) == epoch(dataset())
            with pytest.raises(csv2wds.Error, match="certificate is not trusted"):
                csv2wds.Dataset(source, options)
        with pytest.raises(csv2wds.Error, match="certificate is not trusted"):
            csv2wds.Dataset(url.replace("127.0.0.1", "localhost"), {"ca_bundle": bundle})


@pytest.mark.parametrize("variable", ["AWS_CA_BUNDLE", "AWS_CONFIG_FILE", "REQUESTS_CA_BUNDLE", "SSL_CERT_FILE"])
def test_reads_and_other_requests_to_s3_trust_the_same_certificates(certificate, monkeypatch, tmp_path, variable):
    tls, bundle = certificate
    (tmp_path / "config").write_text(f"[default]\nca_bundle = {bundle}\n")
    monkeypatch.delenv("REQUESTS_CA_BUNDLE", raising=False)
    monkeypatch.setenv(variable, str(tmp_path / "config") if variable == "AWS_CONFIG_FILE" else bundle)
    with scripted(lambda _: (200, {}, b"<ListBucketResult/>"), tls) as url:
        store = open_store("s3://bucket", {"endpoint_url": url})
        assert (store.read("file"), list(store.list())) == (b"<ListBucketResult/>", [])


@pytest.mark.parametrize("proxy_has_tls", [False, True])
def test_https_goes_through_a_proxy_that_alone_gets_its_login(certificate, monkeypatch, proxy_has_tls):
    def tunnel(sent):
        logins.append(sent.headers["Proxy-Authorization"])
        with socket.create_connection(("127.0.0.1", int(url.rpartition(":")[2]))) as server:
            sent.wfile.write(b"HTTP/1.1 200 OK\r\n\r\n")
            other = {server: sent.connection, sent.connection: server}
            while data := (ready := select.select([*other], [], [])[0][0]).recv(1 << 16):
                other[ready].sendall(data)
        raise ConnectionAbortedError

    (tls, bundle), logins = certificate, []
    monkeypatch.setattr(retry, "_FIRST_CONTACT_SECONDS", 0)
    with (
        scripted(lambda sent: (200, {}, str(sent.headers["Proxy-Authorization"]).encode()), tls) as url,
        scripted(tunnel, tls if proxy_has_tls else None) as proxy,
    ):
        monkeypatch.setenv("https_proxy", proxy.replace("://", "://me:pass@"))
        store = open_store(url, {"ca_bundle": bundle})
        with store.open("file") as stream:
            assert (stream.read(), logins) == (b"None", ["Basic bWU6cGFzcw=="])
            store.close()
