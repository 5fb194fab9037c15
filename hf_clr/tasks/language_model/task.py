"""The language model as a task: from its settings to its text, its model, its trainers and its scores."""

import logging
import math
from collections.abc import Mapping
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar, Unpack, cast

from ...auto.plan import RecipePlan
from ...config.recipes import LANGUAGE_MODEL, read_recipe
from ...config.values import pick
from ...data.trained_on import TrainedOn
from ...errors import DivergenceError, UsageError, unknown_name
from ...keywords import TrainLmKeywords
from ...models.awd_lstm import AwdLstmConfig, AwdLstmForCausalLM
from ...models.loading import load_tokenizer
from ...runs.card import Card, public_names, scores_in
from ...runs.checks import build_arguments
from ...runs.driver import Run
from ...runs.protocol import Pretrained, Scored
from ...runs.recipe import Recipe, RunSettings
from ...runs.results import describe_schedule, fit
from ...runs.run_trainer import RunTrainer
from ...runs.selection import Assessment
from ...runtime.processes import on_main_process
from ...storage.manifest import FINETUNE_FOLDER
from ...trainer.averaging import WeightAveragingCallback
from ...trainer.checkpoints import newest_checkpoint
from .evaluate import load_lstm, score_text
from .lineage import record_of, trained_on
from .perplexity import ValidationStream, fit_cache
from .settings import CacheSettings, LstmSettings, StreamArguments, TextSettings
from .stream_trainer import StreamTrainer, Windows
from .text import Text, load_text
from .words import DEFAULT_VOCAB_SIZE, Stream, encode, learn_words

logger = logging.getLogger(__name__)

SETTINGS = (TextSettings, LstmSettings, CacheSettings, RunSettings, StreamArguments)

_SHAPE = ("vocab_size", "embedding_size", "hidden_size", "num_hidden_layers", "tie_word_embeddings")
_METRICS = ("nll", "loss", "perplexity")
_FOR_ROWS = ("per_device_eval_batch_size", "train_sampling_strategy", "dataloader_drop_last")
# Clipped gradients keep a diverged LSTM's loss finite. A healthy run's first updates stay well within this.
_NATS_WORSE_THAN_GUESSING = 10


class _Trainer(RunTrainer, StreamTrainer):
    pass


@dataclass(frozen=True)
class LanguageModel:
    """`streams` has each split of the text, in the model's own ids."""

    network: AwdLstmForCausalLM
    tokenizer: Any
    streams: dict[str, Stream]
    trained_on: TrainedOn

    def summary(self) -> str:
        counts = (
            f"{stream.tokens:,} {split}" + (f" ({stream.unknown_words:,} unknown)" if stream.unknown_words else "")
            for split, stream in self.streams.items()
        )
        return f"Tokens: {', '.join(counts)}, with a vocabulary of {len(self.tokenizer):,} words"

    def windows(self, args: StreamArguments) -> Windows:
        seed = args.seed if args.data_seed is None else args.data_seed
        sizes = args.per_device_train_batch_size, args.window_length
        share = args.process_index, args.world_size
        return Windows(self.streams["train"].ids, *sizes, seed if args.random_windows else None, *share)


class LanguageModelTask:
    """Implements `runs.protocol.Task`."""

    name: ClassVar[str] = LANGUAGE_MODEL
    classes: ClassVar[tuple[type, ...]] = SETTINGS

    def __init__(self, recipe: Recipe) -> None:
        self.data_settings = recipe.settings(TextSettings)
        self.cache = recipe.settings(CacheSettings)
        self._given = recipe.given
        given = asdict(recipe.settings(LstmSettings)) | asdict(self.cache)
        self.base = given.pop("model_name_or_path")
        self.config = {name: value for name, value in given.items() if value is not None}
        if (metric := str(recipe.values.get("metric_for_best_model", "nll")).removeprefix("eval_")) not in _METRICS:
            raise unknown_name("metric_for_best_model", metric, _METRICS)
        self.args = build_arguments(recipe, StreamArguments, ddp_find_unused_parameters=False)
        for name in recipe.given.intersection(_FOR_ROWS):
            logger.warning("%s is not used: a text is read as one stream, in its order.", name)

    @staticmethod
    def defaults(given: Mapping[str, Any]) -> dict[str, Any]:
        defaults = {"task": LANGUAGE_MODEL, "per_device_train_batch_size": 20, "max_grad_norm": 0.25}
        if "model_name_or_path" in given:
            return defaults
        paper = pick(AwdLstmConfig().to_dict(), LstmSettings)
        return defaults | paper | {"vocab_size": DEFAULT_VOCAB_SIZE, "cache_window": AwdLstmConfig().cache_window}

    def load_pretrained(self) -> Pretrained | None:
        if not self.base:
            return None
        network = load_lstm(self.base, **{name: value for name, value in self.config.items() if name not in _SHAPE})
        for name in self.config.keys() & {*_SHAPE}:
            if self.config[name] != (own := getattr(network.config, name)):
                raise UsageError(f"{name} is {self.config[name]}, but {own} in {self.base}. Set it to None.")
        return Pretrained(network, load_tokenizer(self.base))

    def load_data(self) -> Text:
        return load_text(self.data_settings, self._learned)

    def has_validation(self, data: Text) -> bool:
        return "validation" in data.lines

    def choose(self, data: Text, pretrained: Pretrained | None, searches: bool) -> RecipePlan:
        return RecipePlan()

    def build_model(self, data: Text, pretrained: Pretrained | None, tokenizer: Any | None) -> LanguageModel:
        network, tokenizer = pretrained or self._from_scratch(data, tokenizer)
        streams = {split: encode(text, tokenizer) for split, text in data.lines.items()}
        model = LanguageModel(network, tokenizer, streams, record_of(data, self.data_settings, self._learned))
        logger.info("%s. The model has %s parameters.", model.summary(), f"{network.num_parameters():,}")
        return model

    def build_trainer(self, data: Text, model: LanguageModel, args: Any) -> RunTrainer:
        validation = ValidationStream(model.streams["validation"].ids) if self.has_validation(data) else None
        datasets = {"train_dataset": model.windows(args), "eval_dataset": validation}
        return _Trainer(model.network, args, processing_class=model.tokenizer, **datasets)

    def save_context(self, data: Text, model: LanguageModel, folder: Path) -> None:
        model.trained_on.save(folder)

    def train(self, data: Text, model: LanguageModel, trainer: RunTrainer, checkpoint: Path | None) -> dict[str, Any]:
        results = fit(trainer, checkpoint)
        if self.args.finetune_epochs:
            results |= self._finetune(data, model, trainer, results)
        return results

    def assess(self, data: Text, model: LanguageModel, is_compared: bool) -> Assessment:
        """A model that makes no use of context does no better than the words' frequencies."""
        train, validation = (model.streams[split].ids for split in ("train", "validation"))
        counts = train.bincount(minlength=len(model.tokenizer)) + 1.0
        by_frequency = float((counts.sum() / counts[validation[1:]]).log().mean())
        is_useless = ValidationStream(validation).nll(model.network) >= by_frequency
        return Assessment(
            fault="it predicts validation text no better than the words' frequencies do" if is_useless else None
        )

    def finish(self, data: Text, model: LanguageModel, trainer: RunTrainer, results: dict[str, Any]) -> dict[str, Any]:
        if not self.has_validation(data):
            return {}
        if results["eval_nll"] > math.log(len(model.tokenizer)) + _NATS_WORSE_THAN_GUESSING:
            raise DivergenceError(
                f"Training diverged: the validation NLL ended at {results['eval_nll']:.4g}, far worse than "
                "guessing. Try a lower learning_rate, or a lower max_grad_norm."
            )
        ids = model.streams["validation"].ids
        given = (self.cache.cache_lambda, self.cache.cache_theta)
        on_main_process(lambda: fit_cache(model.network, ids, *given, not self.args.disable_tqdm))
        return {"eval_perplexity": math.exp(results["eval_nll"])}

    def test(self, data: Text, model: LanguageModel) -> Scored:
        if not (lines := data.lines.get("test")):
            return Scored({})
        progress = not self.args.disable_tqdm
        scores = on_main_process(lambda: score_text(model.network, model.tokenizer, lines, model.trained_on, progress))
        return Scored({f"test_{name}": value for name, value in scores.items() if name != "tokens"})

    def card(self, data: Text, model: LanguageModel, trainer: RunTrainer, results: dict[str, Any]) -> Card:
        text = self.data_settings
        config = model.network.config
        cache = f"{config.cache_window}, {config.cache_lambda}, {config.cache_theta}"
        facts = {"Widths": " to ".join(map(str, config.widths)), "Parameters": f"{model.network.num_parameters():,}"}
        sections = {
            "Scores": scores_in(results) | {"Cache window, lambda, theta": cache},
            "Model": facts | {"To load it": "from hf_clr import AwdLstmForCausalLM"},
            "Data": {"Text": public_names(text.dataset_name, *(text.train_file or ())), "Splits": model.summary()},
            "Training": {"Started from": public_names(self.base) or "scratch", **describe_schedule(trainer)},
        }
        return Card("AWD-LSTM language model", {"pipeline_tag": "text-generation"}, sections)

    @cached_property
    def _learned(self) -> TrainedOn:
        return (trained_on(self.base) if self.base else None) or TrainedOn()

    def _from_scratch(self, text: Text, tokenizer: Any | None) -> tuple[AwdLstmForCausalLM, Any]:
        if tokenizer is None:
            tokenizer = learn_words(text.lines["train"], self.config.get("vocab_size", DEFAULT_VOCAB_SIZE))
        special = {f"{role}_token_id": tokenizer.eos_token_id for role in ("bos", "eos", "pad")}
        network = AwdLstmForCausalLM(AwdLstmConfig(**self.config | special | {"vocab_size": len(tokenizer)}))
        if len(network.layers) == 1:
            unused = ("hidden_dropout", "hidden_size") if network.config.tie_word_embeddings else ("hidden_dropout",)
            for name in filter(self.config.get, self._given.intersection(unused)):
                logger.warning("%s is not used, since num_hidden_layers is 1.", name)
        return network, tokenizer

    def _finetune(
        self, text: Text, model: LanguageModel, trainer: RunTrainer, before: dict[str, Any]
    ) -> dict[str, Any]:
        """The paper's last stage joins the run's log. Its model is kept only if it does better on validation data."""
        logger.info(
            "Fine-tuning from the best model (validation NLL %.3f). Epochs count from 1 again.", before["eval_nll"]
        )
        best = {name: weight.to("cpu", copy=True) for name, weight in model.network.state_dict().items()}
        first_stage = cast(StreamArguments, trainer.args)
        args = _finetuning_arguments(first_stage, len(model.windows(first_stage)), before["learning_rate"])
        finetuner = self.build_trainer(text, model, args)
        finetuner.add_callback(WeightAveragingCallback(patience=self.args.trigger_patience, finetune=True))
        after = fit(finetuner, on_main_process(lambda: newest_checkpoint(Path(args.output_dir))))
        if after["eval_nll"] >= before["eval_nll"]:
            logger.info("Fine-tuning brought no gain, so the model from before it is kept.")
            model.network.load_state_dict(best)

        offsets = {"step": before["updates"], "epoch": before["epoch"], "seconds": before["train_runtime"]}
        offsets["averaging_began"] = before["updates"]
        trainer.state.log_history += [
            entry | {name: entry[name] + offset for name, offset in offsets.items() if name in entry}
            for entry in finetuner.state.log_history
        ]
        results = {name: before[name] + after[name] for name in ("updates", "epoch", "train_runtime", "rewinds")}
        results |= {name: min(before[name], after[name]) for name in ("eval_nll", "best_eval_nll")}
        if after["eval_nll"] < before["eval_nll"]:
            results["saved_update"] = before["updates"] + after["saved_update"]
        trainer.state.global_step = results["updates"]
        trainer.state.epoch = results["epoch"]
        return results | {"before_eval_nll": before["eval_nll"]}


def _finetuning_arguments(args: StreamArguments, windows: int, rate: float) -> StreamArguments:
    updates_per_epoch = math.ceil(windows / args.gradient_accumulation_steps)
    stage: dict[str, Any] = {"num_train_epochs": args.finetune_epochs, "finetune_epochs": 0}
    stage["max_steps"] = min(args.max_steps, math.ceil(args.finetune_epochs * updates_per_epoch))
    stage |= {"learning_rate": rate, "auto_find_lr": False, "lr_scheduler_type": "constant"}
    stage |= {"warmup_steps": 0, "warmup_epochs": None, "lr_scheduler_kwargs": None, "seed": args.seed + 1}
    stage |= {"weight_averaging": "none", "averaging_patience": None, "early_stopping_patience": None}
    stage |= {"resume_from_checkpoint": None}
    stage["output_dir"] = str(Path(args.output_dir, FINETUNE_FOLDER))
    return replace(args, **stage)


def train_lm(recipe: str | Path | None = None, **settings: Unpack[TrainLmKeywords]) -> dict[str, Any]:
    """Train, score and save an AWD-LSTM language model, as `hf-clr train-lm` does.

    Called again with the same settings, it resumes an unfinished run and leaves a finished one as it is.

    Args:
        recipe: A YAML file of settings.
        **settings: The flags of `hf-clr train-lm`, which override the recipe. To unset a key of the recipe, give it the
            value None. A run needs `output_dir` and a text (`dataset_name` or `train_file`).

    Returns:
        The content of the run's `all_results.json`, such as `test_perplexity`, and its `output_dir`.

    Raises:
        UsageError: A setting or an input is wrong, or the folder holds something that the run would replace.
        TrainingError: Training began, and could not go on.

    Example:
        ```python
        results = hf_clr.train_lm("recipes/ptb-small.yaml", dataset_name="book.txt", output_dir="out/book")
        print(results["test_perplexity"])
        ```
    """
    return Run(LanguageModelTask, settings, read_recipe(recipe)).train()
