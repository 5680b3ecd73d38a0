"""Joining a Ray cluster, which then gets the user's keys, or starting one that only this machine can reach."""

import logging
import os
import signal
import socket
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any
from unittest.mock import patch

import ray
from ray._private import node, ray_constants, services
from ray.exceptions import RayError

from csv2wds.errors import Error, UsageError, escape

log = logging.getLogger("csv2wds")

_CONNECT_SECONDS = 10.0
_QUIET: dict[str, Any] = {"include_dashboard": False, "log_to_driver": False, "logging_level": logging.ERROR}


@contextmanager
def connected(address: str | None) -> Iterator[None]:
    """Be connected to Ray during a `with` block. A connection that the caller has made is used, and left open."""
    if ray.is_initialized():
        if ray.util.client.ray.is_connected():  # type: ignore[no-untyped-call]
            raise _client_refused()
        if address not in (None, "auto", current := ray.get_runtime_context().gcs_address):
            raise UsageError(f"This process is already connected to Ray at {current}. Leave out ray_address.")
        yield
        return
    with ExitStack() as stack:
        if (on_sigterm := signal.getsignal(signal.SIGTERM)) is not None:
            stack.callback(_restore_handler, on_sigterm)
        found = address
        try:
            found = _find(address)
            if found == "local":
                stack.enter_context(_on_loopback())
                # With no TPU, Ray asks no metadata service about one.
                ray.init("local", _node_ip_address="127.0.0.1", resources={"TPU": 0}, **_QUIET)
            else:
                _join(found, announce=found != address)
        except UsageError:
            raise
        except (OSError, ValueError, OverflowError, RuntimeError, RayError) as error:
            raise Error(
                f"Cannot use Ray at {escape(found or 'this machine')}: {error}. Run this on a node of the cluster, and "
                "give --ray-address as the head's HOST:PORT, or as `local` for a new cluster on this machine."
            ) from None
        stack.callback(ray.shutdown)
        yield


def _find(address: str | None) -> str:
    """Apply Ray's own rule: RAY_ADDRESS, else the cluster that this machine last saw, else a new one."""
    address = address or os.environ.get("RAY_ADDRESS") or None
    if address in (None, "auto"):
        address = services.get_ray_address_from_environment(address, None)  # type: ignore[arg-type]
    return address or "local"


def _join(address: str, *, announce: bool) -> None:
    if "://" in address:
        raise _client_refused()
    if announce:
        log.warning(
            "Joining the Ray cluster at %s, which gets this job's storage options and AWS keys. "
            "To choose another, pass --ray-address HOST:PORT or --ray-address local.",
            escape(address),
        )
    host, _, port = address.rpartition(":")
    if host:  # Ray itself would keep trying for many minutes.
        socket.create_connection((host.strip("[]"), int(port)), _CONNECT_SECONDS).close()
    ray.init(address, **_QUIET)


@contextmanager
def _on_loopback() -> Iterator[None]:
    """Left to itself, a new cluster takes tasks from anyone on the network. Ray has no arguments for any of this."""
    log.warning("Starting Ray on this machine alone, on 127.0.0.1. To use a cluster, pass --ray-address.")
    with (
        # Despite its name, this holds on any system. Without it, Ray replaces 127.0.0.1 with a routable address.
        patch.dict(os.environ, RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0", RAY_USAGE_STATS_ENABLED="0"),
        patch.object(ray_constants, "ENABLE_RAY_CLUSTER", False),
        # Even with the dashboard and reporting off, this server asks the clouds' metadata services where it is.
        patch.object(node.Node, "start_api_server", lambda *_, **__: None, create=True),
    ):
        yield


def _restore_handler(on_sigterm: Any) -> None:
    """Ray puts in a handler of its own, and leaves it."""
    if signal.getsignal(signal.SIGTERM) != on_sigterm:
        signal.signal(signal.SIGTERM, on_sigterm)


def _client_refused() -> Error:
    return UsageError(
        "--engine ray cannot work through a URL such as ray://. Run it on a node of the cluster, or with "
        "`ray job submit`, and give --ray-address as the head's HOST:PORT or leave it out."
    )
