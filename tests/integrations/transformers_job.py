"""Run under torchrun: trains, scores and resumes, and writes what each rank saw. The tests also import its parts."""

import json
import sys
from pathlib import Path

import torch
import transformers
from tokenizers import Regex, Tokenizer, models, pre_tokenizers

import csv2wds
from csv2wds.integrations.transformers import Trainer
from tests.integrations.epochs import BATCH

VOCABULARY = {token: code for code, token in enumerate(["[PAD]", *"0123456789row "])}
_letters = Tokenizer(models.WordLevel(VOCABULARY, unk_token="[PAD]"))
_letters.pre_tokenizer = pre_tokenizers.Split(Regex("."), "isolated")
TOKENIZER = transformers.PreTrainedTokenizerFast(tokenizer_object=_letters, pad_token="[PAD]")

SCORED = {
    "uneven": {"batch_size": BATCH},
    "padded in workers": {"batch_size": BATCH, "pad_last": True, "num_workers": 2},
    "dropped": {"batch_size": BATCH, "drop_last": True},
    "one row a batch": {"batch_size": 1},
}


def for_classifier(batch):
    """It keeps the text, which the trainer must not hand to the model."""
    return {**batch, **TOKENIZER(batch["name"], padding=True, return_tensors="pt")}


def for_language_model(batch):
    tokens = TOKENIZER(batch["name"], padding=True, return_tensors="pt")
    return {**tokens, "labels": tokens["input_ids"].masked_fill(tokens["attention_mask"] == 0, -100)}


def classifier():
    torch.manual_seed(0)
    sizes = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1}
    config = transformers.BertConfig(vocab_size=len(VOCABULARY), num_labels=3, initializer_range=1.0, **sizes)
    return transformers.BertForSequenceClassification(config)


def language_model():
    torch.manual_seed(0)
    sizes = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1}
    config = transformers.LlamaConfig(vocab_size=len(VOCABULARY), initializer_range=1.0, use_cache=False, **sizes)
    return transformers.LlamaForCausalLM(config)


def rows_in(tokens):
    return [int("".join(str(code - 1) for code in row if 1 <= code <= 10)) for row in tokens.tolist()]


def arguments(folder, **options):
    options = {"num_train_epochs": 2, "gradient_accumulation_steps": 2, "save_steps": 3, **options}
    return transformers.TrainingArguments(str(folder), use_cpu=True, report_to=[], disable_tqdm=True, **options)


class Recording(Trainer):
    def get_batch_samples(self, *args):
        self.epoch = self.callback_handler.train_dataloader.epoch
        return super().get_batch_samples(*args)

    def training_step(self, model, inputs, *args):
        assert "name" not in inputs
        self.steps.append([self.epoch, rows_in(inputs["input_ids"])])
        return super().training_step(model, inputs, *args)


def train(url, folder, checkpoint=None, validation=None, batch_size=BATCH, callbacks=None, **options):
    loader = csv2wds.Loader(url, batch_size, transform=for_classifier)
    if validation:
        options.update(eval_strategy="steps", eval_steps=4)
    validation = validation and {"held": csv2wds.Loader(validation, BATCH, transform=for_classifier)}
    trainer = Recording(
        classifier(), arguments(folder, **options), train_dataset=loader, eval_dataset=validation, callbacks=callbacks
    )
    trainer.steps = []
    trainer.train(checkpoint)
    losses = [entry["eval_held_loss"] for entry in trainer.state.log_history if "eval_held_loss" in entry]
    weights = trainer.model.classifier.weight.flatten().tolist()
    return {"steps": trainer.steps, "weights": weights, "losses": losses, "updates": trainer.state.global_step}


def metrics(found):
    return {
        "accuracy": (found.predictions.argmax(1) == found.label_ids).mean(),
        "rows": rows_in(found.inputs),
        "mean_of_losses": found.losses.mean(),
    }


def score(url, folder, **options):
    args = arguments(folder, include_for_metrics=["inputs", "loss"])
    trainer = Trainer(classifier(), args, compute_metrics=metrics)
    loader = csv2wds.Loader(url, transform=for_classifier, **options)
    predicted = trainer.predict(loader)
    text = csv2wds.Loader(url, transform=for_language_model, **options)
    return {
        **trainer.evaluate(loader),
        "test_loss": predicted.metrics["test_loss"],
        "logits": predicted.predictions.tolist(),
        "labels": predicted.label_ids.tolist(),
        "token_loss": Trainer(language_model(), arguments(folder)).evaluate(text)["eval_loss"],
    }


def main(folder, url, validation):
    # For `tools/run lowest`: on several CPU ranks, older trainers load their optimizer to a device that torch refuses.
    torch.serialization.register_package(0, lambda _: None, lambda storage, to: storage if to == "cpu:0" else None)
    found = {"whole": train(url, folder / "whole", validation=validation)}
    torch.distributed.barrier()  # Rank 0 may still be writing a checkpoint.
    found["resumed"] = train(url, folder / "resumed", folder / "whole" / "checkpoint-3", validation)
    found["grown"] = train(url, folder / "grown", folder / "alone" / "checkpoint-9")
    found["scored"] = {name: score(validation, folder, **options) for name, options in SCORED.items()}
    (folder / f"rank-{torch.distributed.get_rank()}.json").write_text(json.dumps(found))
    torch.distributed.destroy_process_group()


if __name__ == "__main__":
    main(Path(sys.argv[1]), *sys.argv[2:])
