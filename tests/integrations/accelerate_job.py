"""Run under torchrun: trains, scores and resumes, and writes what each rank saw."""

import json
import sys
from pathlib import Path

import torch
from accelerate import Accelerator
from torch.utils.data import DataLoader

import csv2wds
from csv2wds.integrations.accelerate import prepare
from tests.integrations.epochs import BATCH

SCORED = {
    "uneven": {"batch_size": BATCH},
    "padded": {"batch_size": BATCH, "pad_last": True},
    "padded in workers": {"batch_size": BATCH, "pad_last": True, "num_workers": 2},
    "padded for each canonical rank": {"global_batch_size": 16, "canonical_ranks": 4, "pad_last": True},
    "one row a batch": {"batch_size": 1},
}


def train(url, save=None, load=None):
    torch.manual_seed(0)
    accelerator = Accelerator(cpu=True, gradient_accumulation_steps=3)
    model = torch.nn.Linear(1, 1)
    model, optimizer, loader = accelerator.prepare(
        model, torch.optim.SGD(model.parameters(), lr=1e-5), csv2wds.Loader(url, BATCH, columns=["id", "half"])
    )
    loader = prepare(accelerator, loader)
    if load:
        accelerator.load_state(load)
    steps, updates = [], []
    for epoch in range(loader.epoch, 2):
        for batch in loader:
            with accelerator.accumulate(model):
                accelerator.backward((model(batch["half"][:, None]) - 1).square().mean())
                optimizer.step()
                optimizer.zero_grad()
            steps.append([epoch, batch["id"].tolist()])
            updates += [len(steps)] if accelerator.sync_gradients else []
            if save and len(steps) == 6:
                accelerator.save_state(save)
    accelerator.wait_for_everyone()
    return {"steps": steps, "updates": updates, "weight": accelerator.unwrap_model(model).weight.item()}


def without_marks(batch):
    return batch["id"], batch["name"]


def score(accelerator, url, **options):
    found = {"ids": [], "pairs": [], "names": [], "ranks": []}
    for ids, names in prepare(accelerator, csv2wds.Loader(url, transform=without_marks, **options)):
        gathered = accelerator.gather_for_metrics({"ids": ids, "pairs": torch.stack([ids, -ids], 1)})
        found["ids"] += gathered["ids"].tolist()
        found["pairs"] += gathered["pairs"].tolist()
        found["names"] += accelerator.gather_for_metrics({"ids": ids, "names": names})["names"]
        found["ranks"] = accelerator.gather_for_metrics(torch.tensor(accelerator.process_index)).tolist()
    return found


def main(folder, url, validation):
    found = {"whole": train(url, save=folder / "state"), "resumed": train(url, load=folder / "state")}
    accelerator = Accelerator(cpu=True)
    found["scored"] = {name: score(accelerator, validation, **options) for name, options in SCORED.items()}
    stock = accelerator.prepare(DataLoader(torch.arange(11), batch_size=4))
    found["stock"] = [row for batch in stock for row in accelerator.gather_for_metrics(batch).tolist()]
    (folder / f"rank-{accelerator.process_index}.json").write_text(json.dumps(found))
    accelerator.end_training()


if __name__ == "__main__":
    main(Path(sys.argv[1]), *sys.argv[2:])
