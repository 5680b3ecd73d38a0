"""Predict a flight's time in the air with Lightning, on every GPU of this machine.

python examples/train_lightning.py flights/ [--validation URL] [--devices 2] [--resume CHECKPOINT]
"""

import argparse

import lightning
import torch
from torchmetrics import MeanAbsoluteError

import csv2wds
from csv2wds.integrations.lightning import ExactResume

COLUMNS = {
    "x": csv2wds.Numeric(["distance", "hour", "month"], normalize=True, fill="mean"),
    "y": csv2wds.Numeric("air_time", normalize=True, fill="mean"),
}


class Regression(lightning.LightningModule):
    def __init__(self, train_url, validation_url):
        super().__init__()
        self.train_url, self.validation_url = train_url, validation_url
        self.net = torch.nn.Sequential(torch.nn.Linear(3, 32), torch.nn.ReLU(), torch.nn.Linear(32, 1))
        self.error = MeanAbsoluteError()  # It sums over rows and ranks, so unequal batches do not bias it.

    def train_dataloader(self):
        return csv2wds.Loader(self.train_url, batch_size=256, columns=COLUMNS)

    def val_dataloader(self):
        return csv2wds.Loader(self.validation_url, 1024, columns=COLUMNS, shuffle=False, stats_from=self.train_url)

    def training_step(self, batch):
        return torch.nn.functional.mse_loss(self.net(batch["x"])[:, 0], batch["y"])

    def validation_step(self, batch):
        self.error.update(self.net(batch["x"])[:, 0], batch["y"])
        self.log("error", self.error, prog_bar=True)

    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters(), lr=0.01)


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("url")
    parser.add_argument("--validation", help="default: the training rows")
    parser.add_argument("--devices", default="auto")
    parser.add_argument("--resume")
    args = parser.parse_args()

    lightning.seed_everything(0)
    trainer = lightning.Trainer(max_epochs=2, devices=args.devices, callbacks=[ExactResume()], logger=False)
    trainer.fit(Regression(args.url, args.validation or args.url), ckpt_path=args.resume)
    if "error" in trainer.callback_metrics:
        trainer.print(f"mean error: {trainer.callback_metrics['error']:.3f} standard deviations")
