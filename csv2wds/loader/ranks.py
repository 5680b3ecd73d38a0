"""Finding this process's rank. A job that looks distributed is never taken for rank 0 of 1."""

import math
import os
import re
from dataclasses import dataclass

import torch
import torch.distributed as dist
from torch.distributed.device_mesh import DeviceMesh

from csv2wds.errors import Error, UsageError, format_names, whole_number
from csv2wds.threads import usable_cores

# A value above 1 shows that there are other processes. The rank is not taken from a launcher's variables: a job
# script inherits them from its scheduler, and a launcher's processes need not all be data-parallel ranks.
_JOB_SIZES = (
    "WORLD_SIZE",
    "SLURM_NTASKS",
    "SLURM_STEP_NUM_TASKS",
    "OMPI_COMM_WORLD_SIZE",  # Open MPI
    "PMI_SIZE",  # MPICH and Intel MPI
    "MV2_COMM_WORLD_SIZE",  # MVAPICH
    "HOROVOD_SIZE",
    "JSM_NAMESPACE_SIZE",  # LSF's jsrun
    "FLUX_JOB_SIZE",
    "PJRT_LOCAL_PROCESS_COUNT",  # torch_xla, on this machine
    "PALS_LOCAL_SIZE",  # HPE Cray's mpiexec, on this machine
)
# These launchers give a rank, and no size of the whole job.
_RANKS_WITHOUT_SIZE = ("PMIX_RANK", "PALS_RANKID")
# The ranks on this machine, from launchers whose processes all inherit the same cores.
_LOCAL_SIZES = ("LOCAL_WORLD_SIZE", "PJRT_LOCAL_PROCESS_COUNT")
# The same, from launchers that may bind each rank to cores of its own.
_BOUND_LOCAL_SIZES = (
    "OMPI_COMM_WORLD_LOCAL_SIZE",
    "MPI_LOCALNRANKS",
    "MV2_COMM_WORLD_LOCAL_SIZE",
    "HOROVOD_LOCAL_SIZE",
    "PALS_LOCAL_SIZE",
)
_SLURM_LOCAL_SIZES = ("SLURM_STEP_TASKS_PER_NODE", "SLURM_NTASKS_PER_NODE")
# What PyTorch's tutorials, Accelerate, Lightning and torchtitan call the dimensions of a `DeviceMesh`.
_DATA_DIMENSIONS = ("dp", "dp_replicate", "dp_shard", "data_parallel", "ddp", "fsdp", "replicate", "shard", "batch")
_MODEL_DIMENSIONS = ("tp", "cp", "sp", "pp", "tensor_parallel", "context_parallel", "pipeline_parallel")


@dataclass(frozen=True)
class RankInfo:
    rank: int
    world_size: int

    def __post_init__(self) -> None:
        object.__setattr__(self, "world_size", whole_number("world_size", self.world_size, 1))
        object.__setattr__(self, "rank", whole_number("rank", self.rank, 0))
        if self.rank >= self.world_size:
            raise UsageError(f"rank must be below world_size, but they are {self.rank} and {self.world_size}.")


def given_rank(rank: int | None, world_size: int | None, mesh: DeviceMesh | None = None) -> RankInfo | None:
    """Check the user's `rank` and `world_size`, or `mesh`, and return None if none was given."""
    if mesh is not None:
        if rank is not None or world_size is not None:
            raise UsageError("mesh gives the rank and the world size. Leave out rank and world_size.")
        return _rank_in_mesh(mesh)
    if rank is None and world_size is None:
        return None
    if rank is None or world_size is None:
        raise UsageError("Give both rank and world_size, or neither to have them found.")
    return RankInfo(rank, world_size)


def _rank_in_mesh(mesh: DeviceMesh) -> RankInfo:
    """Count along the data-parallel dimensions alone, so that the ranks of one model get the same batches."""
    if not isinstance(mesh, DeviceMesh):
        raise UsageError(f"mesh must be a DeviceMesh, as from init_device_mesh, not a {type(mesh).__name__}.")
    if (coordinate := mesh.get_coordinate()) is None:
        raise UsageError(f"Rank {mesh.get_rank()} is not in this mesh. Give each rank the mesh that it belongs to.")
    names = [name.lower() for name in mesh.mesh_dim_names or [""] * mesh.ndim]
    rank, world_size = 0, 1
    for number, (name, index, size) in enumerate(zip(names, coordinate, mesh.shape, strict=True)):
        if name in _MODEL_DIMENSIONS:
            continue
        if name not in _DATA_DIMENSIONS and mesh.ndim > 1 and size > 1:
            raise UsageError(
                f"mesh: it is not clear whether dimension {repr(name) if name else number} is data-parallel. Pass "
                'only the one that is, as in mesh["dp"], or give the dimensions names from '
                f"{format_names(_DATA_DIMENSIONS)} (data-parallel) and {format_names(_MODEL_DIMENSIONS)}."
            )
        rank, world_size = rank * size + index, world_size * size
    return RankInfo(rank, world_size)


def detect_rank() -> RankInfo:
    """Return the rank from torch's process group, or else from the environment."""
    if dist.is_available() and dist.is_initialized():
        return RankInfo(dist.get_rank(), dist.get_world_size())
    rank, world_size = _environment_int("RANK"), _environment_int("WORLD_SIZE")
    if rank is not None and world_size is not None:
        return RankInfo(rank, world_size)
    signs = [name for name in _JOB_SIZES if (_environment_int(name) or 0) > 1]
    signs += [name for name in ("RANK", "LOCAL_RANK") if _environment_int(name) is not None]
    # Rank 0 may be alone, as under `mpirun -n 1`, but only if a size says so.
    alone = (None, 0) if 1 in map(_environment_int, _JOB_SIZES) else (None,)
    signs += [name for name in _RANKS_WITHOUT_SIZE if _environment_int(name) not in alone]
    if signs and world_size != 1:
        raise Error(
            f"This looks like a distributed job ({signs[0]}={os.environ[signs[0]]}), but its rank is not known, and "
            "every process would read all rows. Call torch.distributed.init_process_group first, set RANK and "
            "WORLD_SIZE, or pass rank= and world_size= (0 and 1 to read everything)."
        )
    return RankInfo(0, 1)


def decoding_threads(workers: int) -> int:
    """Return this process's share of the machine's cores. Cores that a rank was bound to are not divided again."""
    own = usable_cores()
    # A job of one task may start its ranks by itself.
    bound = _first_int(_BOUND_LOCAL_SIZES) or (_environment_int("SLURM_NTASKS") != 1 and _first_int(_SLURM_LOCAL_SIZES))
    local_ranks = _first_int(_LOCAL_SIZES) or bound or _estimate_local_ranks()
    shared = (_environment_int("SLURM_CPUS_ON_NODE") or usable_cores(bound=False)) if bound else own
    return math.ceil(min(own, shared / local_ranks) / workers)


def _estimate_local_ranks() -> int:
    """Lightning's launcher gives a local rank and no local size. It starts at most one rank for each GPU."""
    if _environment_int("LOCAL_RANK") is None:
        return 1
    grouped = dist.is_available() and dist.is_initialized()
    world_size = dist.get_world_size() if grouped else _environment_int("WORLD_SIZE") or 1
    return min(world_size, torch.cuda.device_count() or world_size)


def _first_int(variables: tuple[str, ...]) -> int | None:
    return next(filter(None, map(_environment_int, variables)), None)


def _environment_int(variable: str) -> int | None:
    # Slurm lists the tasks of all nodes, as in 8(x3),4. The first stands for all.
    found = re.fullmatch(r"(\d+)([(,].*)?", os.environ.get(variable, "").strip())
    return int(found[1]) if found else None
