"""`map_batches` on several ranks: plainly, on too few rows, into a dataset that exists, and with a rank that fails."""

import json
import os
import sys
import time
from contextlib import closing
from pathlib import Path

import csv2wds
from csv2wds.loader.map_batches import RankGroup
from csv2wds.loader.ranks import RankInfo

source, tiny, out = sys.argv[1:]
rank, errors = int(os.environ["RANK"]), []


def score(batch):
    return {"double": batch["id"] * 2, "rank": [rank] * len(batch["id"])}


def wait_for(name):
    deadline = time.monotonic() + 60
    while not Path(out, name).exists():
        assert time.monotonic() < deadline, f"Rank {rank} never saw {name}."
        time.sleep(0.01)


def fail_on_rank_1(batch):
    """Rank 1 fails while rank 2 is in the middle of a shard, and rank 2 goes on once rank 0 has tidied up."""
    if rank == 1 and batch["id"][-1] > 600:
        wait_for("writing")
        raise csv2wds.Error("rank 1 gives up")
    if rank == 2 and any(Path(out, "failed").glob("*unfinished*shard-000002.tar")):
        Path(out, "writing").touch()
        wait_for("failed-0")
    return score(batch)


assert len(csv2wds.map_batches(source, f"{out}/scored", score, 64, keep=["name"], shard_rows=100)) == 1000
csv2wds.map_batches(tiny, f"{out}/tiny", score, 64)
for dest, function in (("scored", score), ("failed", fail_on_rank_1)):
    try:
        csv2wds.map_batches(source, f"{out}/{dest}", function, 64, shard_rows=100, block_rows=4)
    except csv2wds.Error as error:
        errors.append(str(error))
        Path(out, f"{dest}-{rank}").touch()
for turn in range(100):  # Closing a group just after a message must not hang.
    with closing(RankGroup(RankInfo(rank, int(os.environ["WORLD_SIZE"])), "nothing")) as group:
        assert group.on_rank_zero(lambda said=(rank, turn): said) == (0, turn)
Path(out, f"rank-{rank}.json").write_text(json.dumps(errors))
