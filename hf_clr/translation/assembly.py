"""From a translation run's settings to its corpus, its model and its trainer."""

from dataclasses import asdict
from typing import Any

from transformers import set_seed

from .. import recipes
from ..errors import unknown_name
from ..models.loading import load_tokenizer
from ..models.marian import build_marian
from ..runs.progress import ProgressTrainer
from ..runs.run import Run, RunSettings
from ..training.arguments import CLRSeq2SeqTrainingArguments
from ..training.trainer import CLRSeq2SeqTrainer
from .decoding import TransformersEngine, Translator
from .encoding import encode_split
from .loading import add_lora, load_model
from .parallel.corpus import load_corpus
from .profile import TextProfile
from .scoring import Scorer
from .settings import CorpusSettings, ModelSettings, ScoringSettings
from .vocabulary import learn_vocabulary

SETTINGS = (CorpusSettings, ModelSettings, ScoringSettings, RunSettings, CLRSeq2SeqTrainingArguments)

_MAX_TOKENS = 4096
_NUM_BEAMS = 4
_FROM_SCRATCH = {"architecture": "small", "vocab_size": 8000, "dropout": 0.1, "tie_embeddings": True}


class _Trainer(ProgressTrainer, CLRSeq2SeqTrainer):
    pass


class Assembly:
    """Construction checks the settings, which is quick. `load_corpus` and `build_trainer` then do the long work."""

    def __init__(self, values: dict[str, Any]) -> None:
        self.run = Run(recipes.TRANSLATION, _with_defaults(values), SETTINGS)
        values = self.run.values
        self.model_settings = ModelSettings(**recipes.pick(values, ModelSettings))
        self.scoring = ScoringSettings(**recipes.pick(values, ScoringSettings))
        # A model that is fine-tuned goes on with the preparation that it was trained with.
        base = self.model_settings.model_name_or_path
        self.profile = (TextProfile.load(base) if base else TextProfile()).updated(values)
        self.corpus_settings = CorpusSettings(**recipes.pick(asdict(self.profile) | values, CorpusSettings))
        self.args = self.run.arguments(CLRSeq2SeqTrainingArguments, **self._implied_arguments())
        self.scorer = Scorer(self.profile, self.scoring.metrics)

    def load_corpus(self) -> None:
        if name := self.model_settings.model_name_or_path:  # First, so that a wrong name costs no preparation.
            self.tokenizer, self.model = load_tokenizer(name), load_model(name, self.model_settings.dropout)
            self.translator = Translator(TransformersEngine(self.model, self.tokenizer), self.tokenizer, self.profile)
        self.corpus = load_corpus(self.corpus_settings)
        if "validation" not in self.corpus.rows:
            self.args = self.run.without_validation(self.args)

    def build_trainer(self) -> Any:
        settings, corpus = self.model_settings, self.corpus
        set_seed(self.args.seed)
        if not settings.model_name_or_path:
            self._build_from_scratch()
        self.profile = self.translator.profile
        self._set_decoding()
        engine, encoder = self.translator.engine, self.translator.encoder
        encoder.is_word_by_word = not settings.model_name_or_path
        splits = [split for split in ("train", "validation") if split in corpus.rows]
        data = {split: encode_split(corpus, split, encoder, engine.max_positions) for split in splits}
        trainer = _Trainer(
            add_lora(self.model, settings.lora_rank) if settings.lora_rank else self.model,
            self.args,
            train_dataset=data["train"],
            eval_dataset=data.get("validation"),
            processing_class=self.tokenizer,
            compute_metrics=self._validation_scores if self.args.predict_with_generate else None,
        )
        # The trainer has moved the model to its device, and may have given it the user's generation config.
        self.translator.engine = TransformersEngine(self.model, self.tokenizer)
        return trainer

    def _build_from_scratch(self) -> None:
        values, corpus = self.run.values, self.corpus
        languages = self.corpus_settings.languages
        self.tokenizer = learn_vocabulary(corpus.table("train"), corpus.rows["train"], values["vocab_size"], *languages)
        self.model = build_marian(
            values["architecture"],
            len(self.tokenizer),
            dropout=values["dropout"],
            tie_embeddings=values["tie_embeddings"],
        )
        self.translator = Translator(TransformersEngine(self.model, self.tokenizer), self.tokenizer, self.profile)

    def _set_decoding(self) -> None:
        generation = self.model.generation_config
        beams = self.scoring.num_beams or self.args.generation_num_beams or generation.num_beams or _NUM_BEAMS
        generation.num_beams, generation.max_length = beams, self.args.generation_max_length or generation.max_length
        # Stopping at the first full set of finished beams, as fairseq does, keeps long loops from winning.
        generation.early_stopping = True if beams > 1 else None
        generation.no_repeat_ngram_size = self.model_settings.no_repeat_ngram_size or generation.no_repeat_ngram_size
        if beams == 1:
            generation.length_penalty = None

    def _implied_arguments(self) -> dict[str, Any]:
        values, implied = self.run.values, {}
        if not self.model_settings.model_name_or_path:
            implied["ddp_find_unused_parameters"] = False
        metric = str(values.get("metric_for_best_model", "nll")).removeprefix("eval_")
        if metric not in ("nll", "loss"):
            if metric not in ("bleu", "chrf") and not self.scoring.metrics:
                raise unknown_name("metric_for_best_model", metric, ("nll", "loss", "bleu", "chrf"))
            implied["predict_with_generate"] = True
        return {name: value for name, value in implied.items() if name not in values}

    def _validation_scores(self, output: Any) -> dict[str, float]:
        translations = [*map(self.translator.restore, self.translator.encoder.decode(output.predictions.tolist()))]
        sources, references = self.corpus.raw("validation")
        scores = self.scorer(translations, references, sources)
        return {name: score for name, score in scores.items() if not isinstance(score, str)}


def _with_defaults(values: dict[str, Any]) -> dict[str, Any]:
    defaults: dict[str, Any] = {} if "model_name_or_path" in values else dict(_FROM_SCRATCH)
    # Stored with the run, so that it still says how its corpus was cleaned if a default changes.
    defaults |= {name: value for name, value in recipes.defaults([CorpusSettings]).items() if value is not None}
    if "per_device_train_batch_size" not in values:
        defaults["max_tokens"] = _MAX_TOKENS
    return defaults | values
