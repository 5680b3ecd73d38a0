import gc
import multiprocessing
import os
import signal
import subprocess
import sys
import threading
from itertools import product

import numpy as np
import pandas as pd
import psutil
import pytest
import torch

import csv2wds
from csv2wds import Error, Loader
from csv2wds.loader import workers
from tests.support.processes import ROOT, environment, python
from tests.support.promises import assert_once, loaders, run

pytestmark = pytest.mark.slow


@pytest.mark.parametrize(("rows", "count"), [(1000, 1), (1000, 3), (40, 4)])
def test_workers_keep_the_promises_also_when_some_have_no_step(dataset, rows, count):
    assert_once(rows, run(loaders(dataset(rows), 2, batch_size=16, num_workers=count)))


def test_the_order_does_not_depend_on_how_batches_are_bundled(dataset, monkeypatch):
    bundled = run(loaders(dataset(), 1, batch_size=8, num_workers=2))
    monkeypatch.setattr(workers, "_MESSAGE_BYTES", 1)
    assert run(loaders(dataset(), 1, batch_size=8, num_workers=2)) == bundled


def test_steps_per_epoch_counts_per_rank_whatever_the_workers(dataset):
    assert len(list(Loader(dataset(), 400, steps_per_epoch=11, num_workers=3))) == 11


def test_a_transform_runs_in_a_worker_and_may_return_anything(dataset):
    def transform(batch):
        square = batch["id"].repeat(3000, 1).T  # Too big for a slot of shared memory, and not contiguous.
        return os.getpid(), batch["id"].bfloat16(), square, {"names": batch["name"], "none": torch.empty(0, 2)}

    for process, narrow, square, rest in Loader(dataset(200), 100, transform=transform, num_workers=2):
        assert process != os.getpid()
        assert narrow.tolist() == square[:, 2999].tolist() == [int(name[4:]) for name in rest["names"]]
        assert rest["none"].shape == (0, 2)


@pytest.mark.parametrize("output", ["numpy", "arrow", "pandas"])
def test_every_output_crosses_from_a_worker(dataset, output):
    batches = Loader(dataset(), 100, output=output, num_workers=2)
    assert sorted(np.concatenate([np.asarray(batch["id"]) for batch in batches])) == list(range(1000))


def test_metrics_include_the_workers(dataset):
    alone, helped = Loader(dataset(), 64), Loader(dataset(), 64, num_workers=2)
    list(alone), list(helped)
    assert (helped.metrics.rows, helped.metrics.batches) == (1000, 16)
    assert 0 < alone.metrics.bytes <= helped.metrics.bytes < 1.2 * alone.metrics.bytes
    assert helped.metrics.wait_seconds > 0


def holdings():
    process = psutil.Process()
    shared = [found.path for found in process.memory_maps() if "/dev/shm" in found.path or "memfd" in found.path]
    return set(threading.enumerate()), multiprocessing.active_children(), process.num_fds(), shared


def test_workers_take_no_room_in_dev_shm_which_is_small_in_a_container(dataset):
    batches = iter(Loader(dataset(), 8, num_workers=2))
    next(batches)
    assert sum(found.size for found in psutil.Process().memory_maps() if "/dev/shm" in found.path) < 1 << 20
    batches.close()


def fail(batch):
    raise KeyError("from the transform")


def die(batch):
    os.kill(os.getpid(), signal.SIGKILL)


@pytest.mark.parametrize(
    ("count", "ending"), [*product([0, 2], ["whole", "break", "exception", "transform"]), (2, "death")]
)
def test_no_ending_leaves_a_thread_process_descriptor_or_shared_memory(dataset, count, ending):
    url = dataset()
    list(Loader(url, 500, num_workers=count))  # torch starts some things once and for all.
    settle()
    before = holdings()
    loader = Loader(url, 8, num_workers=count, transform={"transform": fail, "death": die}.get(ending))
    expected = {"exception": ZeroDivisionError, "transform": KeyError, "death": RuntimeError | Error}.get(ending)
    try:
        for _ in loader:
            if ending == "break":
                break
            if ending == "exception":
                raise ZeroDivisionError
    except Exception as error:
        assert isinstance(error, expected)
    else:
        assert expected is None
    settle()
    assert holdings() == before


def settle():
    gc.collect()
    for thread in threading.enumerate():
        if thread.name == "QueueFeederThread":  # It was told to stop, and closes its pipe as it does.
            thread.join(30)


def test_300_columns_on_2_workers_work_with_256_descriptors(tmp_path):
    csv2wds.convert(pd.DataFrame(np.ones((600, 300))), tmp_path)
    script = (
        "import resource, sys, csv2wds; resource.setrlimit(resource.RLIMIT_NOFILE, (256, 256))\n"
        "kept = list(csv2wds.Loader(sys.argv[1], 20, num_workers=2))\n"
        "print(int(sum(column.sum() for batch in kept for column in batch.values())))"
    )
    assert python("-c", script, tmp_path).stdout == "180000\n"


def test_ctrl_c_ends_the_process_and_its_workers(dataset):
    script = (
        "import signal, sys, csv2wds; signal.signal(signal.SIGINT, signal.default_int_handler)\n"
        "batches = iter(csv2wds.Loader(sys.argv[1], 8, steps_per_epoch=10**9, num_workers=2))\n"
        "next(batches); print(flush=True)\n"
        "for _ in batches: pass"
    )
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen(
        [sys.executable, "-c", script, dataset()], env=environment(), start_new_session=True, **pipes
    ) as job:
        job.stdout.readline()
        children = psutil.Process(job.pid).children()
        os.killpg(job.pid, signal.SIGINT)
        assert b"KeyboardInterrupt" in job.communicate(timeout=60)[1]
    assert len(children) >= 2
    assert not psutil.wait_procs(children, timeout=30)[1]


@pytest.mark.parametrize("count", [0, 2])
def test_a_loader_inside_a_data_loader_raises(dataset, count):
    with pytest.raises(Error, match="Iterate the Loader itself"):
        list(torch.utils.data.DataLoader(Loader(dataset(), 8), batch_size=None, num_workers=count))


def test_a_forked_child_cannot_go_on_with_its_parents_iterator_and_does_it_no_harm(dataset, serve):
    output = python(ROOT / "tests/jobs/fork.py", serve(dataset(4000, block_rows=100, shard_rows=4000))).stdout
    assert output.splitlines() == ["refused True", "child 4000", "parent 4000"] * 3
