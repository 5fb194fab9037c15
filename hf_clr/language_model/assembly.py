"""From a language model's settings to its text, its model and its trainers."""

import logging
import math
from dataclasses import replace
from typing import Any

from transformers import set_seed

from .. import recipes
from ..errors import UsageError, unknown_name
from ..models.awd_lstm import AwdLstmConfig, AwdLstmForCausalLM
from ..models.loading import load_tokenizer
from ..recipes import LANGUAGE_MODEL
from ..runs.folder import FINETUNE_FOLDER
from ..runs.progress import ProgressTrainer
from ..runs.run import Run, RunSettings
from ..training.averaging.callback import WeightAveragingCallback
from .loading import load_lstm
from .reading import ValidationStream
from .settings import CacheSettings, LstmSettings, StreamArguments, TextSettings
from .text import load_text
from .trainer import StreamTrainer
from .vocabulary import DEFAULT_VOCAB_SIZE, encode, learn_words
from .windows import Windows

logger = logging.getLogger(__name__)

SETTINGS = (TextSettings, LstmSettings, CacheSettings, RunSettings, StreamArguments)

_DEFAULTS = {"task": LANGUAGE_MODEL, "per_device_train_batch_size": 20, "max_grad_norm": 0.25}
_SHAPE = ("vocab_size", "embedding_size", "hidden_size", "num_hidden_layers", "tie_word_embeddings")
_METRICS = ("nll", "loss", "perplexity")
_FOR_ROWS = ("per_device_eval_batch_size", "train_sampling_strategy", "dataloader_drop_last")


class _Trainer(ProgressTrainer, StreamTrainer):
    pass


class Assembly:
    """Construction checks the settings, which is quick. `load_corpus` and `build_trainer` then do the long work."""

    def __init__(self, values: dict[str, Any]) -> None:
        self.run = Run(LANGUAGE_MODEL, _DEFAULTS | values, SETTINGS)
        values = self.run.values
        self.corpus_settings = TextSettings(**recipes.pick(values, TextSettings))
        self.cache = CacheSettings(**recipes.pick(values, CacheSettings))
        self._config = recipes.pick(values, LstmSettings) | recipes.pick(values, CacheSettings)
        self.base = self._config.pop("model_name_or_path", None)
        AwdLstmConfig(**self._config)
        if self._config.get("vocab_size", DEFAULT_VOCAB_SIZE) < 3:
            raise UsageError("vocab_size must be 3 or more: <eos> and <unk> take two places.")
        if (metric := values.get("metric_for_best_model", "nll").removeprefix("eval_")) not in _METRICS:
            raise unknown_name("metric_for_best_model", metric, _METRICS)
        self.args = self.run.arguments(StreamArguments, ddp_find_unused_parameters=False)
        for name in filter(values.get, _FOR_ROWS):
            logger.warning("%s is not used: a text is read as one stream, in its order.", name)

    def load_corpus(self) -> None:
        if self.base:  # First, so that a wrong name costs no reading.
            changes = {name: value for name, value in self._config.items() if name not in _SHAPE}
            self.model, self.tokenizer = load_lstm(self.base, **changes), load_tokenizer(self.base)
            for name in self._config.keys() & {*_SHAPE}:
                if self._config[name] != (own := getattr(self.model.config, name)):
                    raise UsageError(f"{name} is {self._config[name]}, but {own} in {self.base}. Set it to None.")
        self.corpus = load_text(self.corpus_settings)
        if "validation" not in self.corpus.lines:
            self.args = self.run.without_validation(self.args)

    def build_trainer(self) -> Any:
        set_seed(self.args.seed)
        if not self.base:
            self._build_from_scratch()
        self.streams = {split: encode(lines, self.tokenizer) for split, lines in self.corpus.lines.items()}
        logger.info("%s. The model has %s parameters.", self.summary(), f"{self.model.num_parameters():,}")
        return self._trainer(self.args)

    def build_finetuner(self, rate: float) -> Any:
        """The paper's last stage, for the model as it now is."""
        updates_per_epoch = math.ceil(len(self._windows(self.args)) / self.args.gradient_accumulation_steps)
        stage = {"num_train_epochs": self.args.finetune_epochs, "finetune_epochs": 0}
        stage["max_steps"] = min(self.args.max_steps, math.ceil(self.args.finetune_epochs * updates_per_epoch))
        stage |= {"learning_rate": rate, "auto_find_lr": False, "lr_scheduler_type": "constant"}
        stage |= {"warmup_steps": 0, "warmup_epochs": None, "lr_scheduler_kwargs": None, "seed": self.args.seed + 1}
        stage |= {"weight_averaging": "none", "averaging_patience": None, "early_stopping_patience": None}
        stage |= {"resume_from_checkpoint": None, "push_to_hub": False}
        args = replace(self.args, output_dir=str(self.run.folder.path / FINETUNE_FOLDER), **stage)
        trainer = self._trainer(args)
        trainer.add_callback(WeightAveragingCallback(patience=self.args.trigger_patience, finetune=True))
        return trainer

    def summary(self) -> str:
        counts = (
            f"{stream.tokens:,} {split}" + f" ({stream.unknown_words:,} unknown)" * bool(stream.unknown_words)
            for split, stream in self.streams.items()
        )
        return f"Tokens: {', '.join(counts)}, with a vocabulary of {len(self.tokenizer):,} words"

    def _build_from_scratch(self) -> None:
        self.tokenizer = learn_words(self.corpus.lines["train"], self._config.get("vocab_size", DEFAULT_VOCAB_SIZE))
        special = {f"{role}_token_id": self.tokenizer.eos_token_id for role in ("bos", "eos", "pad")}
        self.model = AwdLstmForCausalLM(AwdLstmConfig(**self._config | special | {"vocab_size": len(self.tokenizer)}))
        if len(self.model.layers) == 1:
            unused = ("hidden_dropout", "hidden_size") if self.model.config.tie_word_embeddings else ("hidden_dropout",)
            for name in filter(self._config.get, unused):
                logger.warning("%s is not used, since num_hidden_layers is 1.", name)

    def _windows(self, args: StreamArguments) -> Windows:
        seed = args.seed if args.data_seed is None else args.data_seed
        return Windows(
            self.streams["train"].ids,
            args.per_device_train_batch_size,
            args.window_length,
            seed if args.random_windows else None,
            args.process_index,
            args.world_size,
        )

    def _trainer(self, args: StreamArguments) -> Any:
        validation = ValidationStream(self.streams["validation"].ids) if "validation" in self.streams else None
        return _Trainer(
            self.model,
            args,
            train_dataset=self._windows(args),
            eval_dataset=validation,
            processing_class=self.tokenizer,
        )
