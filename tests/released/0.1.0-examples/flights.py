"""From the raw flights CSV to a model with embeddings, a validation score and a CSV of predictions.

python examples/flights.py FLIGHTS_CSV FOLDER
"""

import subprocess
import sys

import torch
from torch import nn

import csv2wds
from csv2wds import Categorical, Numeric

source, folder = sys.argv[1:]
data = csv2wds.convert(
    source, f"{folder}/data", drop_missing="arr_delay", split={"train": 0.9, "val": 0.1}, shuffle=True, overwrite=True
)

NUMBERS = ["dep_delay", "distance", "hour", "day"]
columns = {
    "numbers": Numeric(NUMBERS, normalize=True, fill="mean"),
    "codes": Categorical(["carrier", "origin", "dest", "month"], min_count=20),
    "delay": Numeric("arr_delay"),
}
train = csv2wds.Loader(data["train"], 256, columns=columns)
validate = csv2wds.Loader(data["val"], 4096, columns=columns, stats_from=data["train"], shuffle=False)
delays = data["train"].stats["arr_delay"]


class Model(nn.Module):
    def __init__(self, cardinalities):
        super().__init__()
        self.embeddings = nn.ModuleList(nn.Embedding(size, 8) for size in cardinalities)
        self.layers = nn.Sequential(nn.Linear(len(NUMBERS) + 8 * len(cardinalities), 64), nn.ReLU(), nn.Linear(64, 1))

    def forward(self, batch):
        embedded = [embedding(codes) for embedding, codes in zip(self.embeddings, batch["codes"].T, strict=True)]
        return delays.mean + delays.std * self.layers(torch.cat([batch["numbers"], *embedded], dim=1))[:, 0]


@torch.no_grad()
def validation_error(predict):
    squares = sum(((predict(batch) - batch["delay"]) ** 2).sum() for batch in validate)
    return (squares / len(data["val"])).sqrt()


torch.manual_seed(0)
model = Model(train.encoding.cardinalities("codes"))
optimizer = torch.optim.Adam(model.parameters(), lr=3e-3)
print(f"predicting the mean: off by {validation_error(lambda _: delays.mean):.1f} minutes")
for epoch in range(2):
    for batch in train:
        loss = nn.functional.mse_loss(model(batch), batch["delay"])
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
    print(f"after epoch {epoch}: off by {validation_error(model):.1f} minutes")

train.encoding.save(f"{folder}/encoding.json")  # At serving time: model(csv2wds.Encoding.load(path)(frame))
keep = ["time_hour", "carrier", "flight", "arr_delay"]
scored = csv2wds.map_batches(
    data["val"], f"{folder}/scored", model, 4096, columns=train.encoding, keep=keep, overwrite=True
)
subprocess.run([sys.executable, "-m", "csv2wds", "export", scored.url, "-o", f"{folder}/predictions.csv"], check=True)
print(f"{len(scored):,} predictions are in {folder}/predictions.csv")
