"""Predict a click from a user, an item, its genres, the user's history and the time, on every GPU.

torchrun --nproc-per-node 2 examples/recommender.py FOLDER

It writes a made-up log to FOLDER, and leaves the encoding there that a server would load.
"""

import os
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import torch
import torch.distributed as dist
from torch import nn

import csv2wds
from csv2wds import Categorical, DateParts, Label

GENRES = np.array(["Action", "Comedy", "Drama", "Horror", "Romance", "Sci-Fi", "Western"])


def write_log(path, rows=160_000, users=400_000, items=200):
    """Each user likes one genre, which only their history shows. All click more in the evening."""
    rng = np.random.default_rng(0)
    user, item = rng.integers(users, size=rows), rng.integers(items, size=rows)
    liked, first, second = user % 7, item % 7, item // 7 % 7
    time = pd.Timestamp("2024-01-01") + pd.to_timedelta(rng.integers(86_400 * 90, size=rows), "s")
    chance = 0.1 + 0.7 * ((liked == first) | (liked == second)) + 0.15 * (time.hour >= 18)
    log = {
        "user": [f"u{each}" for each in user],
        "item": item,
        "genres": ["|".join(dict.fromkeys(pair)) for pair in zip(GENRES[first], GENRES[second], strict=True)],
        "history": [str((7 * rng.integers(items // 7, size=rng.integers(1, 9)) + each).tolist()) for each in liked],
        "time": time,
        "action": np.where(rng.random(rows) < chance, "click", "skip"),
    }
    pd.DataFrame(log).to_csv(path, index=False)


class Model(nn.Module):
    def __init__(self, encoding, width=16):
        super().__init__()
        self.ids = nn.ModuleList(nn.Embedding(size, 2) for size in encoding.cardinalities("ids"))
        self.genres, self.history = (
            nn.EmbeddingBag(*encoding.cardinalities(name), width, include_last_offset=True)
            for name in ("genres", "history")
        )
        self.top = nn.Sequential(nn.Linear(width + 8, 32), nn.ReLU(), nn.Linear(32, *encoding.cardinalities("y")))
        for table in self.ids:
            nn.init.zeros_(table.weight)

    def forward(self, batch):
        ids = [table(codes) for table, codes in zip(self.ids, batch["ids"].T, strict=True)]
        taste = self.genres(*batch["genres"]) * self.history(*batch["history"])
        return self.top(torch.cat([*ids, taste, batch["when"]], dim=1))


folder = Path(sys.argv[1])
on_gpus = torch.cuda.device_count() >= int(os.environ["LOCAL_WORLD_SIZE"])
device = torch.device("cuda", int(os.environ["LOCAL_RANK"])) if on_gpus else torch.device("cpu")
dist.init_process_group("nccl" if on_gpus else "gloo", device_id=device if on_gpus else None)

if dist.get_rank() == 0:
    folder.mkdir(parents=True, exist_ok=True)
    write_log(folder / "log.csv")
    types = {"genres": "string[]", "history": "int32[]"}
    csv2wds.convert(folder / "log.csv", folder / "data", types=types, split="train=0.9,val=0.1", overwrite=True)
dist.barrier()

columns = {
    "ids": Categorical(["user", "item"], min_count=3),  # There are too many users to store, so one rank scans for them.
    "genres": Categorical("genres"),
    "history": Categorical("history"),
    "when": DateParts("time", ["hour", "weekday"], cyclic=True),
    "y": Label("action"),
}
train = csv2wds.Loader(folder / "data/train", 512, columns=columns, device=device)
val = csv2wds.Loader(folder / "data/val", 4096, columns=train.encoding, device=device, shuffle=False)

torch.manual_seed(0)
model = nn.parallel.DistributedDataParallel(Model(train.encoding).to(device))
optimizer = torch.optim.Adam(model.parameters(), lr=0.01)

for epoch in range(2):
    train.set_epoch(epoch)
    for batch in train:
        loss = nn.functional.cross_entropy(model(batch), batch["y"])
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
    totals = torch.zeros(3, device=device)
    with torch.no_grad():
        for batch in val:
            y = batch["y"]
            totals += torch.stack([model.module(batch).argmax(1) == y, y == 1, y >= 0]).sum(1)
    dist.all_reduce(totals)
    if dist.get_rank() == 0:
        right, skips, rows = totals.tolist()
        print(f"epoch {epoch}: {right / rows:.1%} right, against {skips / rows:.1%} for never predicting a click")

if dist.get_rank() == 0:
    train.encoding.without("y").save(folder / "encoding.json")
dist.destroy_process_group()
