"""Which cluster `--engine ray` uses. None is started or joined: `ray.init` is replaced."""

import os
import socket

import pytest

import csv2wds
from tests.support.data import write_csv_files

pytestmark = pytest.mark.slow


class Stopped(Exception):
    pass


@pytest.fixture
def convert(monkeypatch, tmp_path):
    """Converts up to `ray.init`, and returns its arguments, and how Ray was set up at that time."""
    monkeypatch.setenv(
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0"
    )  # Ray reads it on import, and test_ray.py relies on it.
    ray = pytest.importorskip("ray")
    monkeypatch.delenv("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER")
    from ray._private import node, ray_constants, services

    def settings():
        return {
            "routable": ray_constants.ENABLE_RAY_CLUSTER,
            "children routable": os.environ.get("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER") != "0",
            "api server": node.Node.start_api_server is api_server,
        }

    def init(address, **arguments):
        raise Stopped({"address": address, **arguments, **settings()})

    def convert(last_seen=None, **options):
        monkeypatch.setattr(services, "find_bootstrap_address", lambda *_: last_seen)
        with pytest.raises(Stopped) as stopped:
            csv2wds.convert(write_csv_files(tmp_path / "csv", 10), tmp_path / "out", engine="ray", **options)
        assert all(settings().values())
        return stopped.value.args[0]

    api_server = node.Node.start_api_server
    monkeypatch.setattr(ray, "init", init)
    monkeypatch.setattr(ray, "is_initialized", lambda: False)
    monkeypatch.setattr(ray_constants, "ENABLE_RAY_CLUSTER", True)
    monkeypatch.setattr(services, "find_gcs_addresses", set)
    monkeypatch.delenv("RAY_ADDRESS", raising=False)
    return convert


@pytest.fixture
def head():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        yield f"127.0.0.1:{listener.getsockname()[1]}"


def test_a_cluster_that_we_start_stays_on_loopback_and_asks_no_metadata_service(convert, head, caplog):
    for found in (convert(), convert(last_seen=head, ray_address="local")):
        assert (found["address"], found["_node_ip_address"], found["resources"]) == ("local", "127.0.0.1", {"TPU": 0})
        assert not (found["routable"] or found["children routable"] or found["api server"])
    assert "Starting Ray on this machine alone" in caplog.text


@pytest.mark.parametrize("found_by", ["last seen", "auto", "variable"])
def test_a_cluster_that_the_user_did_not_name_is_announced_before_it_is_joined(
    convert, head, caplog, monkeypatch, found_by
):
    if found_by == "variable":
        monkeypatch.setenv("RAY_ADDRESS", head)
    found = convert(None if found_by == "variable" else head, ray_address="auto" if found_by == "auto" else None)
    assert (found["address"], found["routable"]) == (head, True)
    assert f"Joining the Ray cluster at {head}" in caplog.text


def test_a_named_cluster_is_joined_whatever_was_seen_last(convert, head, caplog):
    assert convert(last_seen="127.0.0.1:9", ray_address=head)["address"] == head
    assert "Ray" not in caplog.text
