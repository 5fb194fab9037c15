"""Translation as a task: from its settings to its corpus, its model, its trainer and its scores."""

import logging
from collections.abc import Mapping
from dataclasses import asdict, dataclass, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any, ClassVar, Unpack

from datasets import concatenate_datasets

from ...config.recipes import TRANSLATION, read_recipe
from ...data.trained_on import TrainedOn
from ...errors import UsageError, require_extra
from ...keywords import TrainKeywords
from ...models.adapters import add_lora
from ...models.lexical_start import initialize
from ...models.marian import DROPOUT, build_marian
from ...models.output_loss import IGNORED_LABEL
from ...models.shapes import read_overrides
from ...optim.table import OPTIMIZERS
from ...runs.card import Card
from ...runs.checks import build_arguments
from ...runs.decoding_settings import decode_as, store_in_checkpoints
from ...runs.driver import Run
from ...runs.origin import Origin
from ...runs.protocol import Pretrained, Scored
from ...runs.recipe import Recipe, RunSettings
from ...runs.results import fit
from ...runs.run_trainer import RunTrainer
from ...runs.selection import Assessment
from ...runtime.processes import on_main_process
from ...runtime.sharding import is_sharded
from ...trainer.arguments import CLRSeq2SeqTrainingArguments
from ...trainer.auto_rule import Choices
from ...trainer.situation import Device
from ...trainer.subword_dropout import SubwordDropout
from ...trainer.token_batches import measure_lengths
from .card import make_card
from .choosing import choose_fine_tuning, choose_from_scratch
from .corpus.corpus import Corpus
from .corpus.holding_out import write_sets
from .corpus.inputs import find_inputs, inputs_fingerprint
from .corpus.mix import PLAIN, DataSettings, Mix
from .decoding.engine import corpus_length_ratio
from .decoding.open_engine import engine_for
from .decoding.protected import MARKUP
from .decoding.sentences import share_of_paragraphs
from .decoding.translator import Translator
from .fine_tuning import Base
from .languages import standard_language
from .lineage import load_run_data, record_of, trained_on
from .mix_trainer import MixTrainer, require_mixable
from .models.encoding import Encoder, encode_sections
from .models.language_codes import require_tags
from .models.model_files import load_profile
from .models.profile import TextProfile
from .models.vocabulary import learn_vocabulary, log_vocabulary, reuse_vocabulary
from .scoring.assessment import assess
from .scoring.metrics import Scorer
from .scoring.tuning import tune_decoding
from .scoring.worth import score_test_set
from .settings import TEMPERATURE, CorpusSettings, MixSettings, ModelSettings, ScoringSettings
from .validation_sets import needs_translations, prefixed, validation_sets

logger = logging.getLogger(__name__)

SETTINGS = (CorpusSettings, MixSettings, ModelSettings, ScoringSettings, RunSettings, CLRSeq2SeqTrainingArguments)

_NUM_BEAMS = 4
# In fine-tuning, where each may take gigabytes. The best weights are kept beside them.
_CHECKPOINTS_KEPT = 2
# A decoder-only model's ban on repeats would count the prompt, and so forbid copying a name.
_NEED_AN_ENCODER = ("subword_dropout", "joined_share", "no_repeat_ngram_size")
_SOURCES_SAMPLED = 1000


@dataclass(frozen=True)
class TranslationModel:
    network: Any
    tokenizer: Any
    translators: dict[str, Translator]  # By direction.
    trained_on: TrainedOn
    is_fresh: bool  # No trained weights are to take the place of its own.

    @property
    def translator(self) -> Translator:
        return next(iter(self.translators.values()))


class TranslationTask:
    """Implements `runs.protocol.Task`."""

    name: ClassVar[str] = TRANSLATION
    classes: ClassVar[tuple[type, ...]] = SETTINGS

    def __init__(self, recipe: Recipe) -> None:
        self.recipe, self.origin = recipe, Origin.of(recipe.values)
        self.model_settings, self.scoring = recipe.settings(ModelSettings), recipe.settings(ScoringSettings)
        name, mix = self.model_settings.model_name_or_path, recipe.settings(MixSettings)
        if self.model_settings.lora_rank:
            require_extra("peft", "lora", "lora_rank")
        # A model that is fine-tuned goes on with the preparation that it was trained with.
        languages, inherited = mix.first_languages(recipe.values), load_profile(name) if name else TextProfile()
        if self.model_settings.stand_in_share:
            inherited = replace(inherited, carries_numbers=True)
        self.profile = inherited.with_directions(mix.directions).updated(recipe.values)
        self.profiles = {
            each.name: replace(self.profile, source_lang=each.source, target_lang=each.target)
            for each in mix.directions
        } or {PLAIN: self.profile}
        self.base = Base(self.model_settings, self.profile) if name else None
        self.data_settings = DataSettings(recipe.settings(CorpusSettings, **asdict(self.profile) | languages), mix)
        mix.check_weights(self.data_settings.corpus)
        implied = {}
        if "ddp_find_unused_parameters" not in recipe.values:
            # A pretrained model may have weights that no batch reaches, such as a part for pictures.
            implied["ddp_find_unused_parameters"] = self.base is not None
        if needs_translations(str(recipe.values.get("metric_for_best_model", "nll")), mix, bool(self.scoring.metrics)):
            implied["predict_with_generate"] = True
        self.args = build_arguments(recipe, CLRSeq2SeqTrainingArguments, **implied)
        if mix.train_weights or mix.language_pairs or self.model_settings.subword_dropout:
            require_mixable(self.args)
        if self.args.joined_share and (mix.language_pairs or self.profile.source_prefix):
            raise UsageError("joined_share would put a tag or a prefix in the middle of a source.")
        self.scorers = {name: Scorer(profile, self.scoring.metrics) for name, profile in self.profiles.items()}

    @staticmethod
    def defaults(given: Mapping[str, Any]) -> dict[str, Any]:
        # A given rate most likely comes from a recipe for AdamW.
        is_searched = "learning_rate" not in given and given.get("auto_find_lr", True)
        defaults: dict[str, Any] = {"max_tokens": 4096, "auto_recipe": is_searched or given.get("optim") in OPTIMIZERS}
        if given.get("language_pairs", [])[1:]:
            defaults["sampling_temperature"] = TEMPERATURE
        if "model_name_or_path" in given:
            return defaults | {"save_total_limit": _CHECKPOINTS_KEPT}
        return defaults | _defaults_from_scratch(given)

    def fingerprint(self, files: Mapping[str, Any]) -> str:
        corpus, mix = self.data_settings
        return inputs_fingerprint(find_inputs(replace(corpus, **files), mix))

    def load_pretrained(self) -> Pretrained | None:
        if self.model_settings.tokenizer_name:
            require_tags(self._reused_vocabulary(), self.data_settings.mix.directions)
        if not self.base:
            return None
        pretrained = self.base.load(Device.of(self.args), may_choose_lora=self.recipe.is_open)
        if pretrained.network.config.is_encoder_decoder:
            require_tags(pretrained.tokenizer, self.data_settings.mix.directions)
        elif names := [name for name in _NEED_AN_ENCODER if self.recipe.values.get(name)]:
            raise UsageError(f"{names[0]} is for sequence-to-sequence models.")
        if not self.base.lacks_languages(pretrained.tokenizer):
            self._translators(*pretrained)  # They refuse a code or a prefix that does not suit the model.
        return pretrained

    def load_data(self) -> Mix:
        mix = load_run_data(self.recipe, self.data_settings, self._learned)
        metric = str(self.args.metric_for_best_model).removeprefix("eval_")
        if metric.rpartition("_")[0] in mix.directions.keys() - {PLAIN, *mix.having("validation")}:
            raise UsageError(f"metric_for_best_model is {metric}, but that direction has no validation set.")
        return mix

    def has_validation(self, data: Mix) -> bool:
        return bool(data.having("validation") or data.settings.extra_sets)

    def choose(self, data: Mix, pretrained: Pretrained | None) -> Choices:
        given = {name: self.recipe.values[name] for name in self.recipe.given}
        if pretrained:
            network, tokenizer = pretrained
            is_new = self.base is not None and self.base.lacks_languages(tokenizer)
            encoder = Encoder(tokenizer) if is_new else next(iter(self._translators(*pretrained).values())).encoder
            return choose_fine_tuning(data, self.args, given, network, encoder, is_new)
        return choose_from_scratch(data, self.args, given, partial(self._vocabulary, data))

    def build_model(self, data: Mix, pretrained: Pretrained | None, tokenizer: Any | None) -> TranslationModel:
        is_fresh = pretrained is None and tokenizer is None
        if pretrained and self.base:
            stored = pretrained.tokenizer if tokenizer is None and self.args.resume_from_checkpoint else tokenizer
            network, tokenizer = pretrained.network, self.base.extend(pretrained, data, stored)
        else:
            network, tokenizer = self._from_scratch(data, tokenizer)
            if self.origin:
                decode_as(self.origin.folder.path, network)
        translators = self._translators(network, tokenizer)
        for translator in translators.values():
            translator.encoder.is_word_by_word = not (pretrained or self.model_settings.tokenizer_name)
        generation = network.generation_config
        usual = _NUM_BEAMS if network.config.is_encoder_decoder else 1  # Each beam would read the prompt again.
        beams = self.scoring.num_beams or self.args.generation_num_beams or generation.num_beams or usual
        generation.num_beams, generation.max_length = beams, self.args.generation_max_length or generation.max_length
        # Stopping at the first full set of finished beams, as fairseq does, keeps long loops from winning.
        generation.early_stopping = True if beams > 1 else None
        if size := self.model_settings.no_repeat_ngram_size:  # An export shares a banned token's probability out too.
            generation.no_repeat_ngram_size, generation.renormalize_logits = size, True
        if beams == 1:
            generation.length_penalty = None
        return TranslationModel(network, tokenizer, translators, record_of(data, self._learned), is_fresh)

    def build_trainer(self, data: Mix, model: TranslationModel, args: Any) -> MixTrainer:
        translators, rank = model.translators, self.model_settings.lora_rank
        rate, positions = self.model_settings.subword_dropout, model.translator.engine.max_positions
        stand_ins = self.model_settings.stand_in_share
        encoded = [
            encode_sections(corpus, "train", translators[name].encoder, positions, stand_ins)
            for name, corpus in data.directions.items()
        ]
        rows = concatenate_datasets([own for own, _ in encoded])
        supplies = data.supplies([size for _, sizes in encoded for size in sizes])
        data.report(supplies)
        first, further = validation_sets(data, translators, self.scorers if args.predict_with_generate else None)
        if model.is_fresh:
            initialize(model.network, rows, self.model_settings.initialization)
        new_rows = self.base.new_rows(model.network) if self.base else None
        trainer = MixTrainer(
            add_lora(model.network, rank, self.base.new_tokens) if rank and self.base else model.network,
            args,
            supplies=supplies,
            first_set=first,
            further_sets=further,
            subword_dropout=SubwordDropout(model.tokenizer, rate, positions, args.seed) if rate else None,
            train_dataset=rows,
            processing_class=model.tokenizer,
            callbacks=[self.base] if self.base else [],
        )
        if new_rows and not is_sharded(trainer):
            trainer.add_callback(new_rows)
        paragraphs, markup = map(min, zip(*map(_shares_of_sources, data.directions.values()), strict=True))
        source_lengths: Any = measure_lengths(rows.select_columns("input_ids"))
        target_lengths: Any = measure_lengths(rows.select_columns("labels").rename_column("labels", "input_ids"))
        if not model.translator.engine.has_encoder:  # A row has the target too.
            sample = rows[:: len(rows) // _SOURCES_SAMPLED + 1]["labels"]
            source_lengths = [labels.count(IGNORED_LABEL) for labels in sample]
            target_lengths = [len(labels) - labels.count(IGNORED_LABEL) for labels in sample]
        length_ratio = corpus_length_ratio(source_lengths, target_lengths)
        for translator in translators.values():
            translator.profile = translator.profile.trained_on(source_lengths, length_ratio, paragraphs, markup)
            # The trainer has moved the model to its device, and may have given it the user's generation config.
            translator.engine = engine_for(model.network, model.tokenizer)
        return trainer

    def save_context(self, data: Mix, model: TranslationModel, folder: Path) -> None:
        write_sets(folder, data.evaluation_sets())
        model.trained_on.save(folder)
        model.translator.profile.with_directions(self.data_settings.mix.directions).save(folder)

    def train(self, data: Mix, model: TranslationModel, trainer: RunTrainer, checkpoint: Path | None) -> dict[str, Any]:
        return fit(trainer, checkpoint)

    def assess(self, data: Mix, model: TranslationModel, is_compared: bool) -> Assessment:
        return assess(data, model.translators, self.scorers, is_compared)

    def finish(
        self, data: Mix, model: TranslationModel, trainer: RunTrainer, results: dict[str, Any]
    ) -> dict[str, Any]:
        if self.model_settings.lora_rank and self.base:
            self.base.merge(trainer.model, self.recipe.folder.path)
        if self.recipe.values["auto_recipe"] and not (self.base or self.args.generation_config):
            is_ban_given = bool(self.model_settings.no_repeat_ngram_size)
            tune_decoding(data, model.translators, self.scorers, self.args.metric_for_best_model, is_ban_given)
            on_main_process(partial(store_in_checkpoints, self.recipe.folder.path, model.network))
        mix = "; ".join(f"{name}: {text}" for name, text in trainer.describe_mix().items())
        return {"mix": mix} if mix else {}

    def test(self, data: Mix, model: TranslationModel) -> Scored:
        scores, samples, rows = dict[str, Any](), dict[str, Any](), list[tuple[str, str, str]]()
        for name, corpus in data.having("test").items():
            sources, references = corpus.raw("test")
            translations = model.translators[name].translate_test_set(sources, progress=not self.args.disable_tqdm)
            score = partial(score_test_set, self.scorers[name], translations, [references], sources, model.trained_on)
            own = on_main_process(score)
            scores |= prefixed(name, own.scores)
            samples |= prefixed(name, own.samples)
            rows += zip(sources, translations, references, strict=True)
        return Scored(prefixed("test", scores), rows, prefixed("test", samples))

    def card(self, data: Mix, model: TranslationModel, trainer: RunTrainer, results: dict[str, Any]) -> Card:
        return make_card(self.data_settings.corpus, self.model_settings, data, model.translator, trainer, results)

    @cached_property
    def _learned(self) -> TrainedOn:
        """What the weights that the run starts from were trained on. A continuation may have outlived its origin."""
        start = self.origin.folder.path if self.origin else self.model_settings.model_name_or_path
        start = start or self.args.resume_from_checkpoint
        if self.origin and not self.origin.folder.path.exists():
            start = self.recipe.folder.path
        return (trained_on(start) if start else None) or TrainedOn()

    def _translators(self, network: Any, tokenizer: Any) -> dict[str, Translator]:
        engine = engine_for(network, tokenizer)
        return {name: Translator(engine, tokenizer, profile) for name, profile in self.profiles.items()}

    def _languages(self) -> tuple[str, str]:
        """As opus-mt's tokenizers name them, with a plus between several."""
        sources, targets = zip(*((each.source_lang, each.target_lang) for each in self.profiles.values()), strict=True)
        return "+".join(dict.fromkeys(sources)), "+".join(dict.fromkeys(targets))

    def _reused_vocabulary(self) -> Any:
        return reuse_vocabulary(str(self.model_settings.tokenizer_name), *self._languages())

    def _vocabulary(self, data: Mix, size: int | None) -> Any:
        if size is None:
            return self._reused_vocabulary()
        tables, rows = [each.table("train") for each in data.corpora], sum(c.rows["train"] for c in data.corpora)
        targets = [direction.target for direction in data.settings.directions]
        return learn_vocabulary(tables, rows, size, *self._languages(), targets)

    def _from_scratch(self, data: Mix, tokenizer: Any | None) -> tuple[Any, Any]:
        wanted = self.model_settings
        if tokenizer is None:
            tokenizer = self._vocabulary(data, wanted.vocab_size)
            log_vocabulary(tokenizer, wanted.vocab_size)
        network = build_marian(
            str(wanted.architecture),
            len(tokenizer),
            dropout=wanted.dropout or 0.0,
            tie_embeddings=bool(wanted.tie_embeddings),
            overrides=read_overrides(wanted.config_overrides),
            eos=tokenizer.eos_token_id,
            pad=tokenizer.pad_token_id,
        )
        tokenizer.model_max_length = network.config.max_position_embeddings
        return network, tokenizer


def _defaults_from_scratch(given: Mapping[str, Any]) -> dict[str, Any]:
    """Those that `auto_recipe` then replaces."""
    defaults: dict[str, Any] = {"architecture": "small", "tie_embeddings": True, "num_beams": _NUM_BEAMS}
    if "tokenizer_name" not in given:
        defaults["vocab_size"] = 8000
    if "dropout" not in read_overrides(given.get("config_overrides")):
        defaults["dropout"] = DROPOUT
    return defaults


def _shares_of_sources(corpus: Corpus) -> tuple[float, float]:
    """Those that are paragraphs, and those that have markup."""
    stride = corpus.rows["train"] // _SOURCES_SAMPLED + 1
    sample = [source for sources, _ in corpus.prepared("train") for source in sources[::stride]]
    markup = sum(bool(MARKUP.search(source)) for source in sample) / len(sample)
    return share_of_paragraphs(sample, standard_language(corpus.settings.languages[0])), markup


def train(recipe: str | Path | None = None, **settings: Unpack[TrainKeywords]) -> dict[str, Any]:
    """Train, score and save a translation model, as `hf-clr train` does.

    Called again with the same settings, it resumes an unfinished run and leaves a finished one as it is.

    Args:
        recipe: A YAML file of settings.
        **settings: The flags of `hf-clr train`, which override the recipe. None unsets one of its keys. A run needs
            `output_dir`, a corpus (`dataset_name` or `train_file`), `source_lang` and `target_lang`.

    Returns:
        The content of the run's `all_results.json`, such as `eval_nll` and `test_bleu`, and its `output_dir`.

    Raises:
        UsageError: A setting or an input is wrong, or the folder holds something that the run would replace.
        TrainingError: Training began, and could not go on.

    Example:
        ```python
        results = hf_clr.train(dataset_name="my-corpus", source_lang="de", target_lang="en", output_dir="out/de-en")
        print(results["test_bleu"])
        ```
    """
    return Run(TranslationTask, settings, read_recipe(recipe)).train()
