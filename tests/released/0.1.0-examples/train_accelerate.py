"""Predict a flight's time in the air with Accelerate.

torchrun --nproc-per-node 2 examples/train_accelerate.py flights/ [--validation URL] [--resume checkpoint/]
"""

import argparse

import torch
from accelerate import Accelerator

import csv2wds
from csv2wds.integrations.accelerate import prepare

COLUMNS = {
    "x": csv2wds.Numeric(["distance", "hour", "month"], normalize=True, fill="mean"),
    "y": csv2wds.Numeric("air_time", normalize=True, fill="mean"),
}

parser = argparse.ArgumentParser()
parser.add_argument("url")
parser.add_argument("--validation", help="default: the training rows")
parser.add_argument("--resume")
args = parser.parse_args()

torch.manual_seed(0)
accelerator = Accelerator(cpu=not torch.cuda.is_available(), gradient_accumulation_steps=2)
model = torch.nn.Sequential(torch.nn.Linear(3, 32), torch.nn.ReLU(), torch.nn.Linear(32, 1))
model, optimizer = accelerator.prepare(model, torch.optim.Adam(model.parameters(), lr=0.01))
train = prepare(accelerator, csv2wds.Loader(args.url, batch_size=128, columns=COLUMNS))
validation = csv2wds.Loader(args.validation or args.url, 1024, columns=COLUMNS, shuffle=False, stats_from=args.url)
validation = prepare(accelerator, validation, checkpoint=False)
if args.resume:
    accelerator.load_state(args.resume)

for epoch in range(train.epoch, 2):
    for batch in train:
        with accelerator.accumulate(model):
            accelerator.backward(torch.nn.functional.mse_loss(model(batch["x"])[:, 0], batch["y"]))
            optimizer.step()
            optimizer.zero_grad()
    accelerator.save_state("checkpoint")  # Or after any step at which accelerator.sync_gradients is true.

    with torch.no_grad():
        errors = torch.cat([accelerator.gather_for_metrics(model(b["x"])[:, 0] - b["y"]) for b in validation])
    accelerator.print(f"epoch {epoch}, {len(errors):,} rows, mean error: {errors.abs().mean():.3f} standard deviations")
accelerator.end_training()
