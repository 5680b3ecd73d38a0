"""Kill this job at any moment and start it again, on any number of processes: it carries on at the exact row.

torchrun --nproc-per-node 2 examples/resume.py DATASET_URL CHECKPOINT
"""

import os
import sys

import torch
import torch.distributed as dist
from torch import nn

import csv2wds

url, checkpoint = sys.argv[1:]
dist.init_process_group("gloo")

loader = csv2wds.Loader(
    url,
    global_batch_size=96,  # the same, however many processes there are
    columns={
        "x": csv2wds.Numeric(["distance", "hour"], normalize=True),
        "y": csv2wds.Numeric(["air_time"], True, "mean"),
    },
    row_ids=True,
)
model = nn.parallel.DistributedDataParallel(nn.Linear(2, 1))
optimizer = torch.optim.SGD(model.parameters(), lr=0.01, momentum=0.9)
parts = {"model": model, "optimizer": optimizer, "loader": loader}
visits = torch.zeros(len(csv2wds.Dataset(url)), dtype=torch.int32)  # only to show that no row is lost or repeated

if os.path.exists(checkpoint):
    saved = torch.load(checkpoint, weights_only=True)
    for name, part in parts.items():
        part.load_state_dict(saved[name])
    if dist.get_rank() == 0:
        visits = saved["visits"]
        print(f"resuming epoch {loader.epoch} with {loader.steps_left} of {len(loader)} steps left", flush=True)


def save():
    dist.reduce(visits, dst=0)
    if dist.get_rank() == 0:  # The loader's state is the same on every rank.
        torch.save({name: part.state_dict() for name, part in parts.items()} | {"visits": visits}, f"{checkpoint}.new")
        os.replace(f"{checkpoint}.new", checkpoint)
    else:
        visits.zero_()


for epoch in range(loader.epoch, 2):
    loader.set_epoch(epoch)  # keeps the position of a loaded state
    for step, batch in enumerate(loader, 1):
        loss = nn.functional.mse_loss(model(batch["x"]), batch["y"])
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        visits[batch["__row__"]] += 1
        if step % 50 == 0:
            save()

save()
if dist.get_rank() == 0:
    print(f"after 2 epochs, each row was seen between {visits.min()} and {visits.max()} times")
dist.destroy_process_group()
