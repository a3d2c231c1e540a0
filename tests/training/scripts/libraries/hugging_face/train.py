"""A tiny BERT, trained from scratch by Hugging Face's Trainer."""

from dataclasses import dataclass, field

import torch
from transformers import (
    BertConfig,
    BertForSequenceClassification,
    HfArgumentParser,
    Trainer,
    TrainingArguments,
    set_seed,
)


@dataclass
class ModelArguments:
    hidden_size: int = field(default=16, metadata={"help": "The width of the encoder."})
    use_dropout: bool = field(default=True, metadata={"help": "Whether to drop activations."})


def examples(count):
    tokens = torch.randint(1, 20, (count, 6))
    return [{"input_ids": row, "labels": int(row[0] > 9)} for row in tokens]


def main():
    parser = HfArgumentParser((ModelArguments, TrainingArguments))
    model_args, training_args = parser.parse_args_into_dataclasses()
    set_seed(training_args.seed)

    config = BertConfig(
        vocab_size=20,
        hidden_size=model_args.hidden_size,
        num_hidden_layers=1,
        num_attention_heads=2,
        intermediate_size=32,
        hidden_dropout_prob=0.3 if model_args.use_dropout else 0.0,
    )
    trainer = Trainer(
        model=BertForSequenceClassification(config),
        args=training_args,
        train_dataset=examples(32),
        eval_dataset=examples(16),
    )
    result = trainer.train()
    trainer.save_model()
    trainer.save_metrics("train", result.metrics)
    trainer.save_state()


if __name__ == "__main__":
    main()
