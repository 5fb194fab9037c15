"""Translation as a task: from its settings to its corpus, its model, its trainer and its scores."""

import logging
from dataclasses import asdict, dataclass
from functools import partial
from pathlib import Path
from typing import Any, ClassVar

from .. import recipes
from ..errors import require_extra, unknown_name
from ..models.initialization import scale_initial_weights
from ..models.loading import load_tokenizer
from ..models.marian import build_marian
from ..runs.arguments import build_arguments
from ..runs.card import Card, public_names, scores_in
from ..runs.progress import ProgressTrainer
from ..runs.results import describe_schedule, fit, in_float32
from ..runs.settings import Recipe, RunSettings
from ..runs.task import Pretrained, Scored
from ..training.arguments import CLRSeq2SeqTrainingArguments
from ..training.processes import on_main_process
from ..training.token_batches import measure_lengths
from ..training.trainer import CLRSeq2SeqTrainer
from .decoding import TransformersEngine, Translator
from .encoding import count_targets, encode_split
from .loading import add_lora, load_model
from .model_files import load_profile
from .parallel.corpus import Corpus, load_corpus
from .parallel.first_release import FirstReleaseSettings
from .parallel.languages import base_language
from .profile import TextProfile
from .scoring import Scorer
from .settings import CorpusSettings, ModelSettings, ScoringSettings
from .vocabulary import learn_vocabulary

logger = logging.getLogger(__name__)

SETTINGS = (CorpusSettings, ModelSettings, ScoringSettings, RunSettings, CLRSeq2SeqTrainingArguments)

_MAX_TOKENS = 4096
_NUM_BEAMS = 4
_FROM_SCRATCH = {"architecture": "small", "vocab_size": 8000, "dropout": 0.1, "tie_embeddings": True}


class _Trainer(ProgressTrainer, CLRSeq2SeqTrainer):
    pass


@dataclass(frozen=True)
class TranslationModel:
    network: Any
    tokenizer: Any
    translator: Translator


class TranslationTask:
    """Implements `runs.task.Task`."""

    name: ClassVar[str] = recipes.TRANSLATION
    classes: ClassVar[tuple[type, ...]] = SETTINGS

    def __init__(self, recipe: Recipe) -> None:
        self.model_settings, self.scoring = recipe.settings(ModelSettings), recipe.settings(ScoringSettings)
        self.base = self.model_settings.model_name_or_path
        if self.model_settings.lora_rank:
            require_extra("peft", "lora", "lora_rank")
        # A model that is fine-tuned goes on with the preparation that it was trained with.
        # Release 0.1 did not look for that on the Hub.
        base = None if recipe.resumes_first_reading and not Path(self.base or "").exists() else self.base
        self.profile = (load_profile(base) if base else TextProfile()).updated(recipe.values)
        reading = FirstReleaseSettings if recipe.resumes_first_reading else CorpusSettings
        self.data_settings = recipe.settings(reading, **asdict(self.profile))
        implied = {} if self.base else {"ddp_find_unused_parameters": False}
        metric = str(recipe.values.get("metric_for_best_model", "nll")).removeprefix("eval_")
        if metric not in ("nll", "loss"):
            if metric not in ("bleu", "chrf") and not self.scoring.metrics:
                raise unknown_name("metric_for_best_model", metric, ("nll", "loss", "bleu", "chrf"))
            implied["predict_with_generate"] = True
        self.args = build_arguments(recipe, CLRSeq2SeqTrainingArguments, **implied)
        self.scorer = Scorer(self.profile, self.scoring.metrics)

    @staticmethod
    def defaults(given: dict[str, Any]) -> dict[str, Any]:
        defaults: dict[str, Any] = {} if "model_name_or_path" in given else dict(_FROM_SCRATCH)
        # Stored with the run, so that it still says how its corpus was cleaned if a default changes.
        defaults |= {name: value for name, value in recipes.defaults([CorpusSettings]).items() if value is not None}
        return defaults if "per_device_train_batch_size" in given else defaults | {"max_tokens": _MAX_TOKENS}

    def load_pretrained(self) -> Pretrained | None:
        if not self.base:
            return None
        tokenizer, network = load_tokenizer(self.base), load_model(self.base, self.model_settings.dropout)
        self._translator(network, tokenizer)  # It refuses languages that the model lacks.
        return Pretrained(network, tokenizer)

    def load_data(self) -> Corpus:
        return load_corpus(self.data_settings)

    def has_validation(self, data: Corpus) -> bool:
        return "validation" in data.rows

    def build_model(self, data: Corpus, pretrained: Pretrained | None, tokenizer: Any | None) -> TranslationModel:
        network, tokenizer = pretrained or self._from_scratch(data, tokenizer)
        translator = self._translator(network, tokenizer)
        translator.encoder.is_word_by_word = not pretrained
        generation = network.generation_config
        beams = self.scoring.num_beams or self.args.generation_num_beams or generation.num_beams or _NUM_BEAMS
        generation.num_beams, generation.max_length = beams, self.args.generation_max_length or generation.max_length
        # Stopping at the first full set of finished beams, as fairseq does, keeps long loops from winning.
        generation.early_stopping = True if beams > 1 else None
        generation.no_repeat_ngram_size = self.model_settings.no_repeat_ngram_size or generation.no_repeat_ngram_size
        if beams == 1:
            generation.length_penalty = None
        return TranslationModel(network, tokenizer, translator)

    def build_trainer(self, data: Corpus, model: TranslationModel, args: Any) -> Any:
        translator, rank = model.translator, self.model_settings.lora_rank
        splits = [split for split in ("train", "validation") if split in data.rows]
        rows = {
            split: encode_split(data, split, translator.encoder, translator.engine.max_positions) for split in splits
        }
        if self.model_settings.initialization == "scaled":
            scale_initial_weights(model.network, count_targets(rows["train"], len(model.tokenizer)))
        translator.profile = translator.profile.trained_on(measure_lengths(rows["train"].select_columns("input_ids")))
        trainer = _Trainer(
            add_lora(model.network, rank) if rank else model.network,
            args,
            train_dataset=rows["train"],
            eval_dataset=rows.get("validation"),
            processing_class=model.tokenizer,
            compute_metrics=partial(self._validation_scores, data, translator) if args.predict_with_generate else None,
        )
        # The trainer has moved the model to its device, and may have given it the user's generation config.
        translator.engine = TransformersEngine(model.network, model.tokenizer)
        return trainer

    def save_profile(self, model: TranslationModel, folder: Path) -> None:
        model.translator.profile.save(folder)

    def train(self, data: Corpus, model: TranslationModel, trainer: Any, checkpoint: Path | None) -> dict[str, Any]:
        before = self._scores_before(data, model, trainer) if self.base else {}
        results = fit(trainer, checkpoint)
        if self.model_settings.lora_rank:
            trainer.model.merge_and_unload()
        in_float32(trainer)
        return results | before

    def test(self, data: Corpus, model: TranslationModel) -> Scored:
        if "test" not in data.rows:
            return Scored({})
        sources, references = data.raw("test")
        translations = model.translator.translate_test_set(sources, progress=not self.args.disable_tqdm)
        scores = on_main_process(lambda: self.scorer(translations, references, sources))
        rows = [*zip(sources, translations, references, strict=True)]
        return Scored({f"test_{name}": score for name, score in scores.items()}, rows)

    def card(self, data: Corpus, model: TranslationModel, trainer: Any, results: dict[str, Any]) -> Card:
        corpus, profile = self.data_settings, model.translator.profile
        facts = {
            "Corpus": public_names(corpus.dataset_name, *(corpus.train_file or ())),
            "Splits": data.summary(),
            "Moses tokens": "yes" if profile.moses_tokenize else None,
            "Lower-cased": "yes" if profile.lowercase else None,
            "Source prefix": profile.source_prefix,
        }
        start = public_names(self.base) or f"scratch ({self.model_settings.architecture})"
        training = {"Started from": start, "LoRA rank (merged)": self.model_settings.lora_rank}
        scores = scores_in(results) | {"Beams": model.network.generation_config.num_beams}
        return Card(
            "Translation from {} to {}".format(*corpus.languages),
            {"pipeline_tag": "translation", "language": [base_language(code) for code in corpus.languages]},
            {"Scores": scores, "Data": facts, "Training": training | describe_schedule(trainer)},
        )

    def _translator(self, network: Any, tokenizer: Any) -> Translator:
        return Translator(TransformersEngine(network, tokenizer), tokenizer, self.profile)

    def _from_scratch(self, corpus: Corpus, tokenizer: Any | None) -> tuple[Any, Any]:
        wanted, languages = self.model_settings, self.data_settings.languages
        assert wanted.architecture and wanted.vocab_size and wanted.dropout is not None
        if tokenizer is None:
            tokenizer = learn_vocabulary(corpus.table("train"), corpus.rows["train"], wanted.vocab_size, *languages)
        is_tied = bool(wanted.tie_embeddings)
        network = build_marian(wanted.architecture, len(tokenizer), dropout=wanted.dropout, tie_embeddings=is_tied)
        return network, tokenizer

    def _scores_before(self, corpus: Corpus, model: TranslationModel, trainer: Any) -> dict[str, Any]:
        """How a pretrained model does before fine-tuning."""
        scores = {} if trainer.eval_dataset is None else {"eval_nll": trainer.evaluate()["eval_nll"]}
        in_float32(trainer)
        scores |= _numbers(self.test(corpus, model).scores)
        if scores:
            logger.info("Before fine-tuning: %s.", ", ".join(f"{name} {score:.4g}" for name, score in scores.items()))
        return {f"before_{name}": score for name, score in scores.items()}

    def _validation_scores(self, corpus: Corpus, translator: Translator, output: Any) -> dict[str, float]:
        translations = [*map(translator.restore, translator.encoder.decode(output.predictions.tolist()))]
        sources, references = corpus.raw("validation")
        return _numbers(self.scorer(translations, references, sources))


def _numbers(scores: dict[str, Any]) -> dict[str, float]:
    return {name: score for name, score in scores.items() if not isinstance(score, str)}
