"""Conversion on a real Ray cluster of two nodes gives what the local engine gives."""

import gzip
import json
import os
import secrets
import shutil
import signal
import sys
import tarfile
import tempfile
import time
from collections import Counter
from contextlib import suppress
from dataclasses import asdict
from functools import partial
from pathlib import Path
from unittest.mock import patch

import psutil
import pytest

import csv2wds
from csv2wds.conversion.options import ConvertOptions
from csv2wds.conversion.run import run
from csv2wds.dataset.dataset import stored
from csv2wds.storage.disk import DiskStore
from tests.files.support import write_files
from tests.support.data import numbered, write_csv_files
from tests.support.processes import command, python
from tools import servers

pytestmark = pytest.mark.slow

# The command, which must get by without torch.
COMMAND = "import sys; sys.modules['torch'] = None; from csv2wds.cli import main; main()"


@pytest.fixture(scope="module")
def cluster():
    folder = tempfile.mkdtemp(prefix="ray")  # A socket's path must be short.
    with pytest.MonkeyPatch.context() as patch:
        # Despite its name, this keeps Ray on loopback on any system. Else it finds its address by a route to 8.8.8.8.
        patch.setenv("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")
        patch.setenv("RAY_USAGE_STATS_ENABLED", "0")
        patch.setenv("RAY_TMPDIR", folder)
        patch.setenv("RAY_AUTH_TOKEN", secrets.token_hex())  # Else Ray keeps one in the home folder.
        patch.setenv("RAY_memory_monitor_refresh_ms", "0")  # Other tests' memory is no reason to kill our workers.
        patch.delenv("RAY_ADDRESS", raising=False)
        import ray
        from ray.cluster_utils import Cluster

        assert not ray._private.ray_constants.ENABLE_RAY_CLUSTER
        # Even with the dashboard and reporting off, this process asks the clouds' metadata services where it is.
        patch.setattr(ray._private.node.Node, "start_api_server", lambda *_, **__: None)
        cluster = Cluster()

        def add_node(**options):
            with pytest.MonkeyPatch.context() as keys:  # Only the driver has the right ones.
                keys.setenv("AWS_SECRET_ACCESS_KEY", "wrong")
                keys.setenv("AWS_ENDPOINT_URL", "http://127.0.0.1:9")
                # With no TPU, Ray asks no metadata service about one.
                node = {"node_ip_address": "127.0.0.1", "object_store_memory": 80 << 20, "resources": {"TPU": 0}}
                return cluster.add_node(num_cpus=1, **node, **options)

        cluster.grow, cluster.folder = add_node, Path(folder)
        try:
            add_node(include_dashboard=False, no_monitor=True, include_log_monitor=False)
            ray.init(cluster.address, log_to_driver=False)  # Now, or it may attach to the node that a test removes.
            add_node()
            yield cluster
        finally:
            started = [process for node in cluster.list_all_nodes() for process in processes_of(node)]
            ray.shutdown()
            cluster.shutdown()
            for process in started:
                with suppress(psutil.NoSuchProcess):
                    process.kill()
            shutil.rmtree(folder, ignore_errors=True)


def processes_of(node):
    roots = [psutil.Process(info.process.pid) for infos in node.all_processes.values() for info in infos]
    return [process for root in roots for process in (root, *root.children(recursive=True))]


@pytest.fixture
def engine(cluster, monkeypatch):
    """The engine's module, set to treat kilobytes as it would gigabytes."""
    from csv2wds.conversion.executors import ray

    monkeypatch.setattr(ray, "_LEAST_UNIT_BYTES", 16 << 10)
    monkeypatch.setattr(ray.RayExecutor, "report_bytes", 100 << 10)
    monkeypatch.setattr(ray.RayExecutor, "shuffle_bytes", 100 << 10)
    return ray


@pytest.fixture
def around_tasks(cluster, monkeypatch):
    """Has workers call `wrapper(name, task, pool, *payloads)` in place of each task."""
    from csv2wds.conversion.executors.ray import RemoteCall

    def install(wrapper):
        def submit(call, task):
            original(call, task._replace(function=partial(wrapper, task.function.func.__name__, task.function)))

        monkeypatch.setattr(RemoteCall, "__init__", submit)

    original = RemoteCall.__init__
    return install


@pytest.fixture
def nodes(around_tasks, tmp_path):
    """A folder with a file for each node that has encoded rows."""
    (nodes := tmp_path / "nodes").mkdir()

    def meet(name, task, *payloads):
        import ray

        if name == "encode":
            (nodes / ray.get_runtime_context().get_node_id()).touch()
            while len(list(nodes.iterdir())) < 2:  # A node that is slow to start a worker must still get its turn.
                time.sleep(0.05)
        return task(*payloads)

    around_tasks(meet)
    return nodes


def manifest(dataset):
    return stored(dataset).manifest


def assert_same(ours, local):
    assert ours.schema == local.schema
    assert ours.to_arrow() == local.to_arrow()
    assert manifest(ours).sources == manifest(local).sources
    assert manifest(ours).quarantine == manifest(local).quarantine  # Their names are checksums.
    for column, expected in zip(manifest(ours).columns, manifest(local).columns, strict=True):
        rounded = {name: pytest.approx(getattr(expected, name)) for name in ("mean", "std")}
        assert asdict(column) == asdict(expected) | rounded
    values = [each.values and each.values.name for each in (manifest(ours), manifest(local))]
    assert values[0] == values[1]


def both(source, folder, **options):
    ours = csv2wds.convert(source, folder / "ray", engine="ray", **options)
    local = csv2wds.convert(source, folder / "local", **options)
    for name in ours if "split" in options else ():
        assert_same(ours[name], local[name])
    if "split" not in options:
        assert_same(ours, local)
    return ours


def assert_full(dataset, size):
    """No shard is over the size, and each but the last has no room for the block that follows it."""
    shards, index = manifest(dataset).shards, stored(dataset).index
    assert len(shards) > 8
    assert max(shard.bytes for shard in shards) <= size
    for number, shard in enumerate(shards[:-1]):
        assert shard.bytes + index.length[index.shard > number][0] + 1024 > size


def keys_of(dataset):
    keys = []
    for shard in manifest(dataset).shards:
        with tarfile.open(Path(dataset.url, shard.name)) as archive:
            keys += archive.getnames()
    return keys


def test_one_file_is_spread_over_the_nodes_and_never_cut_inside_a_row(engine, nodes, tmp_path):
    # Nearly every line break is inside quotes, and what follows it looks like a row.
    rows = [f'{n},"first\n{n},second\n{n},""third""\n{n},fourth"\n' for n in range(12_000)]
    rows[7000], rows[11_000] = "7000,too,many\n", "11000.5,late\n"
    (tmp_path / "data.csv").write_text("id,note\n" + "".join(rows))
    dataset = both(tmp_path / "data.csv", tmp_path, on_bad_rows="quarantine", shard_size=16_384, block_rows=100)
    assert len(list(nodes.iterdir())) == 2
    assert dataset.to_arrow()["id"].to_pylist() == [n + 0.5 * (n == 11_000) for n in range(12_000) if n != 7000]
    (bad,) = map(json.loads, Path(dataset.url, manifest(dataset).quarantine[0].name).read_text().splitlines())
    assert (bad["line"], bad["text"].strip()) == (2 + 4 * 7000, "7000,too,many")
    assert_full(dataset, 16_384)
    command("verify", dataset.url)


def test_files_of_every_format_are_spread_filtered_split_and_appended_as_locally(engine, nodes, tmp_path):
    data = write_csv_files(tmp_path / "data", 12_000, files=24)
    for path in sorted(data.iterdir())[:16]:
        path.with_suffix(".csv.gz").write_bytes(gzip.compress(path.read_bytes()))
        path.unlink()
    numbered(3000, 12_000).to_parquet(data / "part-25.parquet")
    numbered(3000, 15_000).to_json(data / "part-26.jsonl", orient="records", lines=True)
    options = {"where": "label != 1", "split": "train=0.95,val=0.05", "shard_rows": 250, "append": True}
    first = both(data, tmp_path, **options)
    assert len(list(nodes.iterdir())) == 2
    for dataset in first.values():
        full, rest = divmod(len(dataset), 250)
        assert [shard.rows for shard in manifest(dataset).shards] == [250] * full + [rest] * (rest > 0)
    numbered(9000, 18_000).to_csv(data / "part-27.csv", index=False)
    grown = both(data, tmp_path, **options)
    ids = sorted(n for dataset in grown.values() for n in dataset.to_arrow()["id"].to_pylist())
    assert ids == [n for n in range(27_000) if n % 3 != 1]
    assert set(Counter(keys_of(grown["val"])).values()) == {1}
    command("verify", grown["val"].url)


def test_a_dataset_is_reshuffled_into_another_layout_as_locally(engine, dataset, tmp_path):
    options = {"shuffle": True, "seed": 3, "split": "a=0.5,b=0.5", "split_by": "name", "layout": "rows"}
    for split in both(dataset(3000), tmp_path, shard_size=131_072, columns=["name", "id"], **options).values():
        assert_full(split, 131_072)
        assert len(set(keys_of(split))) == len(split)
        command("verify", split.url)


def test_rows_are_sorted_stably_as_locally(engine, tmp_path):
    data = write_csv_files(tmp_path / "data", 20_000, files=10)
    for split in both(data, tmp_path, sort_by="name", split="a=0.5,b=0.5").values():
        frame = split.to_pandas()
        assert frame.id.tolist() == frame.sort_values(["name", "id"]).id.tolist() != sorted(frame.id)


def test_lists_and_vectors_are_read_shuffled_and_counted_as_locally(engine, tmp_path):
    rows = (f'{n},"[{n}, 0.5]",{"|".join(map(str, range(n % 5)))},a|b{n % 3}\n' for n in range(20_000))
    (tmp_path / "lists.csv").write_text("id,vector,history,tags\n" + "".join(rows))
    types = {"vector": "float32[2]", "history": "int64[]", "tags": "string[]"}
    (dataset,) = both(tmp_path / "lists.csv", tmp_path, types=types, shuffle=True, split="all=1").values()
    assert dataset.stats["tags"].values == {"a": 20_000, "b0": 6667, "b1": 6667, "b2": 6666}
    assert dataset.stats["history"].max_length == 4


def test_workers_killed_in_every_kind_of_task_and_a_lost_node_cost_no_row(
    engine, cluster, around_tasks, tmp_path, monkeypatch
):
    data = write_csv_files(tmp_path / "data", 30_000, files=30)
    (deaths := tmp_path / "deaths").mkdir()

    def die_once(name, task, *payloads):
        name += " again" * (name == "scatter" and len(payloads) > 1)
        for result in task(*payloads):
            yield result
            with suppress(FileExistsError):
                (deaths / name).touch(exist_ok=False)
                os.kill(os.getpid(), signal.SIGKILL)

    stages = []

    def lose_node(stage, *_):
        if stage == "shuffling" and "shuffling" not in stages:
            cluster.remove_node(next(iter(cluster.worker_nodes)))
            cluster.grow()
        stages.append(stage)

    around_tasks(die_once)
    monkeypatch.setattr("csv2wds.conversion.reorder._GROWTH_IN_MEMORY", 0)  # The first buckets are then too big.
    options = {"shuffle": True, "shard_size": 16_384, "block_rows": 100}
    run(data, ConvertOptions(str(tmp_path / "ray"), engine="ray", **options), lose_node)
    assert {path.name for path in deaths.iterdir()} == {
        "count",
        "scatter",
        "scatter again",
        "encode",
        "write_shard_files",
    }
    assert list(dict.fromkeys(stages)) == ["counting", "converting", "shuffling"]
    dataset = csv2wds.Dataset(tmp_path / "ray")
    assert_same(dataset, csv2wds.convert(data, tmp_path / "local", **options))
    assert_full(dataset, 16_384)
    assert set(os.listdir(dataset.url)) == manifest(dataset).file_names() | {"manifest.json"}


def test_the_first_bad_row_is_the_error_and_the_next_run_finishes(engine, tmp_path):
    rows = [f"{n},row {n}\n" for n in range(40_000)]
    path = tmp_path / "data.csv"
    path.write_text("".join(["id,name\n", *rows[:30_000], "1,2,3\n", *rows[30_000:], "4,5,6,7\n"]))
    errors = []
    for name in ("ray", "local"):
        with pytest.raises(csv2wds.Error, match="line 30002: 3 cells") as raised:
            csv2wds.convert(path, tmp_path / name, engine=name, shard_size=4096)
        errors.append((raised.type, str(raised.value)))
    assert errors[0] == errors[1]
    assert not (tmp_path / "ray/manifest.json").exists()
    path.write_text("".join(["id,name\n", *rows]))
    assert len(both(path, tmp_path)) == 40_000


def test_tasks_that_are_given_up_are_not_cancelled_since_that_can_abort_the_driver(cluster):
    from csv2wds.conversion.executors.ray import RayExecutor

    remote_map = RayExecutor(None, sources_on_disk=False).map

    def refuse(number):
        raise csv2wds.Error(f"task {number} gives up")

    with patch("ray.cancel") as cancel, pytest.raises(csv2wds.Error, match="task 0 gives up"):
        remote_map(refuse, range(20))
    cancel.assert_not_called()
    assert remote_map(abs, [-1, -2]) == [1, 2]


@pytest.mark.parametrize("size", [None, 1000])
def test_a_file_that_changes_while_the_nodes_read_it_gives_an_error_and_no_dataset(
    engine, around_tasks, tmp_path, size
):
    path = write_csv_files(tmp_path / "data", 20_000) / "part-1.csv"

    def rewriting(name, task, *payloads):
        def stat(store, key):  # The worker's first look finds the file as it was listed.
            found = original(store, key)
            if name == "encode" and key == path.name:
                with path.open("r+b") as file:
                    file.write(b"ID")
                    file.truncate(size or found.size)
            return found

        original = DiskStore.stat
        with patch.object(DiskStore, "stat", stat):
            yield from task(*payloads)

    around_tasks(rewriting)
    with pytest.raises(csv2wds.Error, match=r"part-1\.csv: the file changed while it was being read"):
        csv2wds.convert(path, tmp_path / "out", engine="ray")
    assert not (tmp_path / "out/manifest.json").exists()


def test_folders_that_the_nodes_do_not_share_give_an_error_and_no_dataset(engine, around_tasks, tmp_path):
    data = write_csv_files(tmp_path / "data", 100)

    def convert_seeing(folder, instead, match):
        def elsewhere(name, task, *payloads):
            def locate(store, name):
                return f"{instead if store.url == folder else store.url}/{name}"

            with patch.object(DiskStore, "locate", locate):
                yield from task(*payloads)

        around_tasks(elsewhere)
        with pytest.raises(csv2wds.Error, match=match):
            csv2wds.convert(data, tmp_path / "out", engine="ray")
        assert not (tmp_path / "out/manifest.json").exists()

    convert_seeing(str(tmp_path / "out"), tmp_path / "other", "not the same place on every node")
    convert_seeing(str(data), tmp_path / "other", "every node must find the sources")
    convert_seeing(str(data), write_csv_files(tmp_path / "stale", 90), "a disk that all nodes share")

    def losing_shards(name, task, *payloads):
        yield from task(*payloads)
        for shard in (tmp_path / "out").glob("shard-*"):
            shard.unlink()

    around_tasks(losing_shards)
    with pytest.raises(csv2wds.Error, match=r"shard-000000\.tar was written by a node"):
        csv2wds.convert(data, tmp_path / "out", engine="ray")
    assert not (tmp_path / "out/manifest.json").exists()


def test_a_task_that_fails_between_results_or_gives_other_bytes_ends_the_run(engine, around_tasks, tmp_path):
    data = write_csv_files(tmp_path / "data", 100)

    def failing(name, task, *payloads):
        yield from task(*payloads)
        if name == "encode":
            raise MemoryError("no room")

    def differing(name, task, pool, *payloads):
        return task(pool, *(payload[::-1].copy() for payload in payloads))

    for wrapper, message in ((failing, "could not finish a task.*no room"), (differing, "gave other rows")):
        around_tasks(wrapper)
        with pytest.raises(csv2wds.Error, match=message):
            csv2wds.convert(data, tmp_path / "out", engine="ray")
        assert not (tmp_path / "out/manifest.json").exists()


def test_the_command_converts_from_s3_to_s3_and_keeps_the_keys_out_of_the_logs(cluster, any_s3, flights_csv, tmp_path):
    any_s3.client.upload_file(flights_csv / "flights.csv", any_s3.bucket, f"{any_s3.prefix}/in/flights.csv")
    flags = ["--engine=ray", f"--ray-address={cluster.address}", "--shuffle", "--shard-size=64KiB"]
    arguments = ["convert", f"{any_s3.url}/in/", "-o", f"{any_s3.url}/out", *flags]
    done = python("-c", COMMAND, *arguments, env=any_s3.environment)
    options = {"shuffle": True, "shard_size": "64KiB", "storage_options": any_s3.options}
    dataset = csv2wds.Dataset(f"{any_s3.url}/out", any_s3.options)
    assert_same(dataset, csv2wds.convert(f"{any_s3.url}/in/", tmp_path, **options))
    assert len(dataset) == 20_001
    logs = [path.read_bytes() for path in cluster.folder.glob("ray/session_latest/logs/**/*") if path.is_file()]
    assert logs
    assert not any(servers.SECRET.encode() in text for text in [*logs, (done.stdout + done.stderr).encode()])


def test_a_killed_driver_leaves_no_dataset_and_the_next_run_clears_its_shards(engine, cluster, tmp_path):
    data, out = write_csv_files(tmp_path / "data", 20_000), tmp_path / "ray"
    killed = "import os; from csv2wds.shards.commit import Destination as D; "
    killed += "D.commit = lambda *_, **__: os.kill(os.getpid(), 9); "
    flags = ["--engine=ray", f"--ray-address={cluster.address}", "--shard-rows=1000"]
    python("-c", killed + COMMAND, "convert", data, "-o", out, *flags, expect=-signal.SIGKILL)
    assert len(list(out.glob("shard-*"))) == 20
    assert not (out / "manifest.json").exists()
    dataset = both(data, tmp_path)
    assert set(os.listdir(out)) == manifest(dataset).file_names() | {"manifest.json"}


def test_what_ray_cannot_do_is_refused_clearly(cluster, tmp_path, monkeypatch):
    data = write_csv_files(tmp_path / "data", 10)
    with pytest.raises(csv2wds.Error, match="cannot read DataFrames"):
        csv2wds.convert(numbered(10), tmp_path / "out", engine="ray")
    assert "standard input" in command("convert", "-", "-o", tmp_path / "out", "--engine=ray", expect=2).output
    closed = f"127.0.0.1:{servers.free_port()}"
    with pytest.raises(csv2wds.Error, match="already connected"):
        csv2wds.convert(data, tmp_path / "out", engine="ray", ray_address=closed)
    for address, code, message in ((closed, 1, f"Cannot use Ray at {closed}"), (f"ray://{closed}", 2, "on a node")):
        flags = ["--engine=ray", f"--ray-address={address}"]
        assert message in python("-c", COMMAND, "convert", data, "-o", tmp_path / "out", *flags, expect=code).stderr
    monkeypatch.setitem(sys.modules, "ray", None)
    assert "csv2wds[ray]" in command("convert", data, "-o", tmp_path / "out", "--engine=ray", expect=1).output
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize("options", [{}, {"shuffle": True, "split": "train=0.8,val=0.2"}], ids=["plain", "shuffled"])
def test_files_are_packed_by_many_tasks_as_they_are_locally(engine, tmp_path, options):
    csv = write_files(tmp_path, range(400))
    (tmp_path / "pictures/333.JPG").unlink()
    packing = {"files": {"image": "path"}, "members": {"cls": "label"}, "on_bad_rows": "quarantine"}
    made = both(csv, tmp_path, **packing, **options)
    keys = keys_of(data := made["train"] if options else made)
    assert [key.partition(".")[2] for key in keys] == ["jpg", "cls", "json"] * len(data)
    assert options or len({key.split("-")[1] for key in keys}) > 4
