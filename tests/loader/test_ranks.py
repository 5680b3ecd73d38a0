import os
from contextlib import contextmanager

import pytest
import torch.distributed as dist
from torch.distributed.device_mesh import DeviceMesh, init_device_mesh
from torch.testing._internal.distributed.fake_pg import FakeStore

from csv2wds import Error, Loader, pipeline
from csv2wds.loader.ranks import decoding_threads


def launched(monkeypatch, variables):
    for pair in variables.split():
        monkeypatch.setenv(*pair.split("="))


@pytest.mark.parametrize(
    "variables",
    [
        "PMI_SIZE=2",
        "PJRT_LOCAL_PROCESS_COUNT=4 PJRT_LOCAL_PROCESS_RANK=0",
        "MV2_COMM_WORLD_SIZE=2 MV2_COMM_WORLD_RANK=0",
        "HOROVOD_SIZE=2 HOROVOD_RANK=0",
        "JSM_NAMESPACE_SIZE=6",
        "FLUX_JOB_SIZE=2",
        "PALS_LOCAL_SIZE=2 PALS_RANKID=0",
        "PALS_RANKID=1 PALS_LOCAL_SIZE=1",
        "PMIX_RANK=0",
        "PMIX_RANK=3 SLURM_NTASKS=1",
    ],
)
def test_no_launchers_process_is_taken_for_the_only_one(dataset, monkeypatch, variables):
    launched(monkeypatch, variables)
    with pytest.raises(Error, match=f"{variables.split()[0]}.*init_process_group"):
        next(iter(Loader(dataset(), 100)))
    assert len(Loader(dataset(), 100, rank=1, world_size=2)) == 5


@pytest.mark.parametrize(
    "variables",
    [
        "PMIX_RANK=0 OMPI_COMM_WORLD_SIZE=1",
        "PMIX_RANK=0 SLURM_NTASKS=1 SLURM_NTASKS_PER_NODE=8",
        "PMIX_RANK=0 PALS_RANKID=0 PALS_LOCAL_SIZE=1",
        "PJRT_LOCAL_PROCESS_COUNT=1 PJRT_LOCAL_PROCESS_RANK=0",
        "HOROVOD_SIZE=1 HOROVOD_RANK=0",
    ],
)
def test_a_launchers_only_process_reads_every_row(dataset, monkeypatch, variables):
    launched(monkeypatch, variables)
    assert len(Loader(dataset(), 100)) == 10


@pytest.mark.parametrize(
    ("variables", "affinity", "gpus", "threads"),
    [
        ("", 64, 8, 64),
        ("LOCAL_WORLD_SIZE=8", 64, 8, 8),
        ("SLURM_NTASKS=16 SLURM_NTASKS_PER_NODE=8 SLURM_CPUS_ON_NODE=64", 8, 8, 8),
        ("SLURM_NTASKS=16 SLURM_NTASKS_PER_NODE=8 SLURM_CPUS_ON_NODE=64 LOCAL_WORLD_SIZE=8", 8, 8, 8),
        ("SLURM_NTASKS=8 SLURM_STEP_TASKS_PER_NODE=4(x2) SLURM_CPUS_ON_NODE=16", 16, 4, 4),
        ("SLURM_NTASKS=2 SLURM_STEP_TASKS_PER_NODE=1(x2) SLURM_CPUS_ON_NODE=16 LOCAL_WORLD_SIZE=4", 16, 4, 4),
        ("OMPI_COMM_WORLD_LOCAL_SIZE=8", 32, 8, 8),
        ("OMPI_COMM_WORLD_LOCAL_SIZE=2", 1, 2, 1),
        ("LOCAL_RANK=0 NODE_RANK=0 WORLD_SIZE=4", 64, 0, 16),
        ("LOCAL_RANK=0 NODE_RANK=0 WORLD_SIZE=32", 64, 8, 8),
        ("LOCAL_RANK=1 WORLD_SIZE=4 SLURM_NTASKS=1 SLURM_STEP_TASKS_PER_NODE=1 SLURM_CPUS_ON_NODE=16", 16, 4, 4),
    ],
)
def test_a_machines_64_cores_are_divided_between_its_ranks_once(monkeypatch, variables, affinity, gpus, threads):
    launched(monkeypatch, variables)
    monkeypatch.setattr(os, "cpu_count", lambda: 64)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(affinity), raising=False)
    monkeypatch.setattr("csv2wds.threads.Path.read_text", lambda _: "max")
    monkeypatch.setattr("torch.cuda.device_count", lambda: gpus)
    assert (decoding_threads(1), decoding_threads(4)) == (threads, max(1, threads // 4))


@contextmanager
def one_of_eight(rank):
    """A process group of which only this rank exists. A mesh needs no more."""
    dist.init_process_group("fake", rank=rank, world_size=8, store=FakeStore())
    try:
        yield
    finally:
        dist.destroy_process_group()


def rows_read(batches):
    return [row for batch in batches for row in batch["id"].tolist()]


@pytest.mark.parametrize(
    ("shape", "names", "part", "replicas"),
    [
        ((8,), None, None, range(8)),
        ((8,), ("tp",), None, [0] * 8),
        ((2, 4), ("data_parallel", "tensor_parallel"), None, [0, 0, 0, 0, 1, 1, 1, 1]),
        ((2, 2, 2), ("dp_replicate", "cp", "dp_shard"), None, [0, 1, 0, 1, 2, 3, 2, 3]),
        ((2, 4), ("layers", "rows"), "rows", [0, 1, 2, 3, 0, 1, 2, 3]),
    ],
)
def test_the_ranks_of_one_replica_in_a_mesh_get_the_same_batches(dataset, shape, names, part, replicas):
    for rank, replica in enumerate(replicas):
        expected = rows_read(Loader(dataset(), 50, rank=replica, world_size=max(replicas) + 1))
        with one_of_eight(rank):
            mesh = init_device_mesh("cpu", shape, mesh_dim_names=names)
            for make in (Loader, pipeline):
                assert rows_read(make(dataset(), 50, mesh=mesh[part] if part else mesh)) == expected


def test_a_mesh_that_leaves_the_rank_in_doubt_is_refused(dataset):
    with one_of_eight(5):
        for arguments, message in [
            ({"mesh": init_device_mesh("cpu", (2, 4), mesh_dim_names=("dp", "ep"))}, "'ep' is data-parallel"),
            ({"mesh": init_device_mesh("cpu", (2, 4))}, "dimension 0 is data-parallel"),
            ({"mesh": DeviceMesh("cpu", [0, 1])}, "Rank 5 is not in this mesh"),
            ({"mesh": init_device_mesh("cpu", (8,)), "rank": 0}, "Leave out rank"),
            ({"mesh": (2, 4)}, "not a tuple"),
        ]:
            with pytest.raises(Error, match=message):
                Loader(dataset(), 50, **arguments)
