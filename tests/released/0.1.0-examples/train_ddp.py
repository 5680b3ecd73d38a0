"""Predict a flight's arrival delay, on every GPU.

torchrun --nproc-per-node 2 examples/train_ddp.py DATASET_URL
"""

import os
import sys

import torch
import torch.distributed as dist
from torch import nn

import csv2wds

FEATURES = ["dep_delay", "distance", "air_time", "hour", "month"]

on_gpus = torch.cuda.device_count() >= int(os.environ["LOCAL_WORLD_SIZE"])
device = torch.device("cuda", int(os.environ["LOCAL_RANK"])) if on_gpus else torch.device("cpu")
dist.init_process_group("nccl" if on_gpus else "gloo", device_id=device if on_gpus else None)

loader = csv2wds.Loader(
    sys.argv[1],
    batch_size=512,  # on each rank
    columns={
        "x": csv2wds.Numeric(FEATURES, normalize=True, fill="mean"),
        "y": csv2wds.Numeric(["arr_delay"], normalize=True, fill="mean"),
    },
    device=device,
)

torch.manual_seed(0)
model = nn.Sequential(nn.Linear(len(FEATURES), 64), nn.ReLU(), nn.Linear(64, 1))
model = nn.parallel.DistributedDataParallel(model.to(device))
optimizer = torch.optim.Adam(model.parameters(), lr=1e-3)

for epoch in range(3):
    loader.set_epoch(epoch)
    steps = rows = total = 0
    for batch in loader:  # the same number of steps on every rank
        loss = nn.functional.mse_loss(model(batch["x"]), batch["y"])
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        steps, rows, total = steps + 1, rows + len(batch["y"]), total + loss.detach()
    who = f"rank {dist.get_rank()} ({dist.get_backend()})"
    print(f"epoch {epoch}, {who}: {steps} steps, {rows} rows, loss {total / steps:.4f}\n", end="", flush=True)

dist.destroy_process_group()
