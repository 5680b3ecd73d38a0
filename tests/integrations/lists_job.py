"""Run under torchrun: each trainer learns from lists and vectors, and rank 0 writes what was seen."""

import json
import sys
from pathlib import Path

import lightning
import torch
from accelerate import Accelerator

import csv2wds
from csv2wds.integrations.accelerate import prepare
from csv2wds.integrations.transformers import Trainer
from tests.integrations.epochs import BATCH
from tests.integrations.transformers_job import arguments

COLUMNS = {"history": "history", "vector": csv2wds.Numeric("vector", fill=0), "labels": "id"}


class Model(lightning.LightningModule):
    """Its second output is the sum of each history."""

    def __init__(self):
        super().__init__()
        self.bag, self.rows = torch.nn.EmbeddingBag(100, 3, include_last_offset=True), []

    def forward(self, history, vector, labels):
        self.rows += labels.tolist()
        sums = torch.nn.functional.pad(history.values.cumsum(0), (1, 0))[history.offsets].diff()
        return (self.bag(*history) - vector).square().mean(), sums

    def training_step(self, batch):
        return self(**batch)[0]

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=0.01)


def main(folder, url):
    found, accelerator = {"gathered": []}, Accelerator(cpu=True)
    for batch in prepare(accelerator, csv2wds.Loader(url, BATCH, columns=COLUMNS, pad_last=True)):
        ids, histories = accelerator.gather_for_metrics((batch["labels"], batch["history"]))
        found["gathered"] += zip(ids.tolist(), histories.tolist(), strict=True)

    loader, model = csv2wds.Loader(url, BATCH, columns=COLUMNS), Model()
    trainer = Trainer(model, arguments(folder, num_train_epochs=1, save_strategy="no"), train_dataset=loader)
    trainer.train()
    found["transformers"] = list(model.rows)
    found["predicted"] = trainer.predict(loader).predictions.tolist()

    model, quiet = Model(), {"logger": False, "enable_checkpointing": False, "enable_progress_bar": False}
    lightning.Trainer(accelerator="cpu", devices=2, strategy="ddp", max_epochs=1, **quiet).fit(model, loader)
    found["lightning"] = model.rows
    (folder / f"rank-{accelerator.process_index}.json").write_text(json.dumps(found))


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2])
