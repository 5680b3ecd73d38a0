import inspect
import os
import uuid
from contextlib import ExitStack
from dataclasses import dataclass
from functools import cached_property, partialmethod

import boto3
import hypothesis
import pytest
from click.testing import CliRunner, Result, _NamedTextIOWrapper

import csv2wds
from tests.support.clouds import BUCKET, Cloud
from tests.support.data import flights_like, numbered
from tests.support.web import Web
from tools import servers

hypothesis.settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=list(hypothesis.HealthCheck)
)
hypothesis.settings.load_profile("seeded")

CLOUDS = ("AWS_", "AZURE_", "GOOGLE_", "GCSFS_", "FSSPEC_", "HF_TOKEN")
# No client in any test, or in any process that a test starts, may look beyond this machine.
for name in [name for name in os.environ if name.startswith(CLOUDS) or name.lower().endswith("_proxy")]:
    del os.environ[name]
os.environ.update(
    AWS_ACCESS_KEY_ID=servers.KEY,
    AWS_SECRET_ACCESS_KEY=servers.SECRET,
    AWS_ENDPOINT_URL="http://127.0.0.1:9",
    AWS_EC2_METADATA_DISABLED="true",
    AWS_CONFIG_FILE=os.devnull,
    AWS_SHARED_CREDENTIALS_FILE=os.devnull,
    STORAGE_EMULATOR_HOST="http://127.0.0.1:9",
    NO_GCE_CHECK="true",
    FSSPEC_GS_TOKEN="anon",
    AZURE_STORAGE_CONNECTION_STRING=servers.azure_connection_string("http://127.0.0.1:9"),
    HF_ENDPOINT="http://127.0.0.1:9",
    HF_TOKEN_PATH=os.devnull,
    HF_HUB_DISABLE_TELEMETRY="1",
    GLOO_SOCKET_IFNAME="lo0" if os.uname().sysname == "Darwin" else "lo",
)

if "mix_stderr" in inspect.signature(CliRunner).parameters:
    # For `tools/run lowest`: click 8.1 gives a test the two streams either apart or together, and unflushed.
    CliRunner.__init__ = partialmethod(CliRunner.__init__, mix_stderr=False)
    _NamedTextIOWrapper.__init__ = partialmethod(_NamedTextIOWrapper.__init__, write_through=True)
    Result.output = property(lambda result: result.stderr + result.stdout)


def need(program):
    """CI sets CSV2WDS_SERVERS, and then a missing server is a failure."""
    if not servers.program(program):
        (pytest.fail if "CSV2WDS_SERVERS" in os.environ else pytest.skip)(f"{program} is not installed")


@pytest.fixture(autouse=True)
def _own_cache(monkeypatch, tmp_path_factory):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.getbasetemp() / "cache"))


@dataclass
class S3:
    """A fresh prefix on a real S3 server."""

    endpoint: str
    prefix: str
    bucket: str = "tests"

    @property
    def url(self):
        return f"s3://{self.bucket}/{self.prefix}"

    @property
    def options(self):
        return {"endpoint_url": self.endpoint, "key": servers.KEY, "secret": servers.SECRET}

    @property
    def environment(self):
        return {"AWS_ENDPOINT_URL": self.endpoint}

    @cached_property
    def client(self):
        return boto3.client("s3", "us-east-1", endpoint_url=self.endpoint)

    def names(self):
        found = self.client.list_objects_v2(Bucket=self.bucket, Prefix=f"{self.prefix}/").get("Contents", [])
        return sorted(item["Key"].removeprefix(f"{self.prefix}/") for item in found)


@pytest.fixture(scope="session")
def _s3_endpoints():
    started = {}

    def endpoint(kind):
        if kind not in started:
            if kind == "seaweedfs":
                need("weed")
            started[kind] = stack.enter_context(getattr(servers, kind)())
            S3(started[kind], "").client.create_bucket(Bucket=S3.bucket)
        return started[kind]

    with ExitStack() as stack:
        yield endpoint


@pytest.fixture(params=["moto", "seaweedfs"])
def s3(request, _s3_endpoints):
    return S3(_s3_endpoints(request.param), uuid.uuid4().hex)


@pytest.fixture
def moto(_s3_endpoints):
    """It takes any key."""
    return S3(_s3_endpoints("moto"), uuid.uuid4().hex)


@pytest.fixture
def seaweedfs(_s3_endpoints):
    """For what moto cannot show: it accepts a wrong secret, and can let two writers win a race."""
    return S3(_s3_endpoints("seaweedfs"), uuid.uuid4().hex)


@pytest.fixture
def any_s3(_s3_endpoints):
    """One S3 server, for slow tests: SeaweedFS where it is installed."""
    return S3(_s3_endpoints("seaweedfs" if servers.program("weed") else "moto"), uuid.uuid4().hex)


@pytest.fixture(scope="session")
def new_cloud_folder():
    """Gives a fresh folder on the emulator for "gs" or "az"."""
    started = {}

    def make(scheme):
        pytest.importorskip({"gs": "gcsfs", "az": "adlfs"}[scheme])
        if scheme == "gs" and scheme not in started:
            started[scheme] = stack.enter_context(servers.gcs_emulator(BUCKET))
        elif scheme not in started:
            need("azurite-blob")
            started[scheme] = stack.enter_context(servers.azurite())
            Cloud(scheme, started[scheme], "").driver.mkdir(BUCKET)
        return Cloud(scheme, started[scheme], uuid.uuid4().hex)

    with ExitStack() as stack:
        yield make


@pytest.fixture
def web():
    """Starts an HTTP server on a folder. It keeps a log of its requests."""
    with ExitStack() as stack:
        yield lambda folder, **options: stack.enter_context(Web(folder, **options))


@pytest.fixture
def serve(web):
    return lambda folder: web(folder).url


@pytest.fixture(params=["nginx", "python_http"])
def serve_real(request):
    """Starts nginx, which honours Range, or `python -m http.server`, which does not."""
    if request.param == "nginx":
        need("nginx")
    with ExitStack() as stack:
        yield lambda folder: stack.enter_context(getattr(servers, request.param)(folder))


@pytest.fixture(scope="session")
def dataset(tmp_path_factory):
    """Gives the folder of a dataset of `numbered` rows. It is shared between tests: do not change it."""
    made = {}

    def make(rows=1000, **options):
        options = {"block_rows": 37, **({} if "shard_size" in options else {"shard_rows": 300}), **options}
        key = (rows, *sorted(options.items()))
        if key not in made:
            made[key] = csv2wds.convert(numbered(rows), tmp_path_factory.mktemp("dataset"), **options).url
        return made[key]

    return make


@pytest.fixture(scope="session")
def flights_csv(tmp_path_factory):
    """A folder with one CSV file of 20,001 made-up flights."""
    folder = tmp_path_factory.mktemp("flights_csv")
    flights_like(20_001).to_csv(folder / "flights.csv", index=False, na_rep="NA")
    return folder


@pytest.fixture(scope="session")
def flights(flights_csv, tmp_path_factory):
    return csv2wds.convert(flights_csv, tmp_path_factory.mktemp("flights"), block_rows=500).url
