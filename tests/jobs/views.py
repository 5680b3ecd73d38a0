"""Trains on three kinds of view with each trainer, and reports the samples of each step. Run it under torchrun."""

import json
import sys
from itertools import pairwise
from pathlib import Path

import accelerate
import lightning
import torch
import transformers

import csv2wds
from csv2wds.integrations.accelerate import prepare
from csv2wds.integrations.transformers import Trainer


class Model(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.weight, self.steps = torch.nn.Parameter(torch.ones(1)), []

    def forward(self, id, __offsets__=None):
        if __offsets__ is None:
            self.steps.append(id.reshape(len(id), -1).tolist())
        else:
            self.steps.append([id[start:stop].tolist() for start, stop in pairwise(__offsets__)])
        return {"loss": (self.weight * id).mean()}

    def training_step(self, batch, _):
        return self(**batch)

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=1e-6)


def with_accelerate(model, loader, folder):
    accelerator = accelerate.Accelerator(cpu=True)
    prepared = accelerator.prepare(model)
    for batch in prepare(accelerator, loader):
        accelerator.backward(prepared(**batch)["loss"])


def with_transformers(model, loader, folder):
    quiet = {"report_to": [], "save_strategy": "no", "disable_tqdm": True}
    arguments = transformers.TrainingArguments(folder, num_train_epochs=1, use_cpu=True, **quiet)
    Trainer(model=model, args=arguments, train_dataset=loader).train()


def with_lightning(model, loader, folder):
    quiet = {"logger": False, "enable_checkpointing": False, "enable_progress_bar": False}
    lightning.Trainer(accelerator="cpu", devices=2, strategy="ddp", max_epochs=1, **quiet).fit(model, loader)


def with_a_webloader(model, loader, folder):
    batches = csv2wds.pipeline(loader.dataset, 4, columns=["id"])
    for batch in torch.utils.data.DataLoader(batches, batch_size=None, num_workers=1):
        model(**batch)


if __name__ == "__main__":
    url, folder = sys.argv[1:]
    rows, report = csv2wds.Dataset(url).filter("label != 1"), {}
    for train in (with_accelerate, with_transformers, with_a_webloader, with_lightning):
        for kind, view in {"rows": rows, "windows": rows.windows(3, by="key"), "groups": rows.groups("key")}.items():
            train(model := Model(), csv2wds.Loader(view, 4, columns=["id"]), folder)
            report[f"{train.__name__} {kind}"] = model.steps
    Path(folder, f"rank-{torch.distributed.get_rank()}.json").write_text(json.dumps(report))
