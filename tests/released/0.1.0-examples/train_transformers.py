"""Tell a flight's airline from its tail number, with a tiny BERT and `transformers.Trainer`.

torchrun --nproc-per-node 2 examples/train_transformers.py flights/ [--validation URL] [--resume CHECKPOINT]
"""

import argparse

import torch
import transformers

import csv2wds
from csv2wds.integrations.transformers import Trainer

COLUMNS = {"text": "tailnum", "labels": csv2wds.Categorical("carrier")}
tokenizer = transformers.ByT5Tokenizer()  # A token for each byte, so there is nothing to download.


def tokenize(batch):
    tokens = tokenizer([text or "" for text in batch["text"]], padding=True, return_tensors="pt")
    return {**tokens, "labels": batch["labels"]}


def accuracy(found):
    return {"accuracy": (found.predictions.argmax(1) == found.label_ids).mean()}


parser = argparse.ArgumentParser()
parser.add_argument("url")
parser.add_argument("--validation", help="default: the training rows")
parser.add_argument("--steps", type=int, default=300)
parser.add_argument("--resume")
args = parser.parse_args()

train = csv2wds.Loader(args.url, batch_size=64, columns=COLUMNS, transform=tokenize)
validation = csv2wds.Loader(args.validation or args.url, 1024, columns=COLUMNS, transform=tokenize, stats_from=args.url)

transformers.set_seed(0)
(airlines,) = train.encoding.cardinalities("labels")
sizes = {"hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 1, "num_attention_heads": 2}
config = transformers.BertConfig(vocab_size=len(tokenizer), num_labels=airlines, **sizes)
settings = transformers.TrainingArguments(
    "checkpoints", max_steps=args.steps, learning_rate=0.01, save_steps=100, use_cpu=not torch.cuda.is_available()
)
trainer = Trainer(
    transformers.BertForSequenceClassification(config),
    settings,
    train_dataset=train,
    eval_dataset=validation,
    compute_metrics=accuracy,
)
trainer.train(resume_from_checkpoint=args.resume)
scores = trainer.evaluate()
trainer.accelerator.print(f"accuracy: {scores['eval_accuracy']:.3f}")
trainer.accelerator.end_training()
