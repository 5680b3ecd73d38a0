"""Real servers on loopback, for the tests and benchmarks: nginx, SeaweedFS, moto, Azurite and others."""

import base64
import grp
import os
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from random import SystemRandom

KEY, SECRET = "testkey", "testsecret"
_AZURE_KEY = base64.b64encode(SECRET.encode()).decode()

_NGINX = """
{user}daemon off; master_process off; pid nginx.pid; error_log stderr crit;
events {{ worker_connections 1024; }}
http {{
    access_log off; sendfile on; tcp_nodelay on; keepalive_requests 1000000;
    client_body_temp_path tmp; proxy_temp_path tmp; fastcgi_temp_path tmp; uwsgi_temp_path tmp; scgi_temp_path tmp;
    server {{ listen 127.0.0.1:{port}; root "{root}"; }}
}}
"""


def program(name: str) -> str | None:
    """From the folder in CSV2WDS_SERVERS, or else from PATH."""
    return shutil.which(name, path=os.environ.get("CSV2WDS_SERVERS")) or shutil.which(name)


def free_port(also: Sequence[int] = ()) -> int:
    """A port below those that the kernel hands to clients. Ports at the distances in `also` are free too."""
    while True:
        port = SystemRandom().randrange(12_000, 22_000)
        with ExitStack() as stack:
            try:
                for distance in (0, *also):
                    stack.enter_context(socket.socket()).bind(("127.0.0.1", port + distance))
            except OSError:
                continue
            return port


@contextmanager
def _running(command: Sequence[str], port: int, environment: Mapping[str, str] | None = None) -> Iterator[str]:
    with tempfile.TemporaryFile() as log:
        process = subprocess.Popen(command, stdout=log, stderr=log, env={**os.environ, **(environment or {})})
        try:
            deadline = time.monotonic() + 120
            while True:
                with socket.socket() as probe:
                    if probe.connect_ex(("127.0.0.1", port)) == 0:
                        break
                if process.poll() is not None or time.monotonic() > deadline:
                    log.seek(0)
                    raise RuntimeError(f"{command[0]} did not start:\n{log.read().decode()[-2000:]}")
                time.sleep(0.02)
            yield f"http://127.0.0.1:{port}"
        finally:
            process.kill()  # SeaweedFS takes half a minute to obey SIGTERM.
            process.wait()


@contextmanager
def nginx(root: Path) -> Iterator[str]:
    with tempfile.TemporaryDirectory() as prefix:
        for folder in ("var/log/nginx", "var/tmp/nginx"):
            Path(prefix, folder).mkdir(parents=True)
        port, config = free_port(), Path(prefix, "nginx.conf")
        # Started by root, nginx looks up the group "nobody", which Debian does not have.
        user = f"user root {grp.getgrgid(0).gr_name}; " if os.geteuid() == 0 else ""
        config.write_text(_NGINX.format(user=user, port=port, root=root))
        with _running([program("nginx") or "nginx", "-p", prefix, "-c", str(config), "-e", "stderr"], port) as url:
            yield url


@contextmanager
def seaweedfs() -> Iterator[str]:
    """While its master warms up, for 15 seconds from the start, the second write to it waits."""
    port = free_port(also=[1, 2, 3, 10_000, 10_001, 10_002, 10_003])
    with tempfile.TemporaryDirectory() as data:
        command = [program("weed") or "weed", "server", f"-dir={data}", "-ip=127.0.0.1", "-ip.bind=127.0.0.1"]
        command += ["-master.telemetry=false", "-master.volumeSizeLimitMB=1024", "-volume.max=200"]
        command += [f"-master.port={port + 1}", f"-volume.port={port + 2}", f"-filer.port={port + 3}"]
        command += ["-s3", f"-s3.port={port}", "-s3.port.iceberg=0"]
        with _running(command, port, {"AWS_ACCESS_KEY_ID": KEY, "AWS_SECRET_ACCESS_KEY": SECRET}) as url:
            yield url


@contextmanager
def moto() -> Iterator[str]:
    port = free_port()
    with _running([sys.executable, "-m", "moto.server", "-H", "127.0.0.1", "-p", str(port)], port) as url:
        yield url


@contextmanager
def azurite() -> Iterator[str]:
    """Microsoft's emulator of Azure's blobs. It knows the account `KEY`, whose key is `SECRET` in Base64."""
    port = free_port()
    command = [program("azurite-blob") or "azurite-blob", "--blobHost=127.0.0.1", f"--blobPort={port}", "--silent"]
    command += ["--inMemoryPersistence", "--disableTelemetry", "--skipApiVersionCheck"]
    path = os.pathsep.join([os.path.dirname(command[0]), os.environ["PATH"]])  # Its Node.js may lie beside it.
    with _running(command, port, {"AZURITE_ACCOUNTS": f"{KEY}:{_AZURE_KEY}", "PATH": path}) as url:
        yield url


def azure_connection_string(url: str) -> str:
    return f"AccountName={KEY};AccountKey={_AZURE_KEY};BlobEndpoint={url}/{KEY}"


@contextmanager
def gcs_emulator(bucket: str) -> Iterator[str]:
    """An emulator of Google Cloud Storage, with one bucket."""
    port, root = free_port(), str(Path(__file__).parents[1])
    with _running([sys.executable, "-m", "tools.gcs_emulator", str(port), bucket], port, {"PYTHONPATH": root}) as url:
        yield url


@contextmanager
def python_http(root: Path) -> Iterator[str]:
    """`python -m http.server`, which ignores Range."""
    port = free_port()
    with _running([sys.executable, "-m", "http.server", "-b", "127.0.0.1", "-d", str(root), str(port)], port) as url:
        yield url
