"""Translation as a task: from its settings to its corpus, its model, its trainer and its scores."""

import logging
from collections.abc import Mapping
from dataclasses import asdict, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any, ClassVar, Unpack

from transformers import PreTrainedTokenizerBase

from ...auto.plan import RecipePlan
from ...auto.table import chosen_for_continuation
from ...config.recipes import TRANSLATION, read_recipe
from ...corpora.holding_out import write_sets
from ...corpora.mix import PLAIN, DataSettings, Mix
from ...corpora.settings import TEMPERATURE, CorpusSettings, MixSettings
from ...data.trained_on import TrainedOn
from ...errors import UsageError
from ...keywords import TrainKeywords
from ...models.model_files import load_profile
from ...models.profile import TextProfile
from ...optim.table import OPTIMIZERS
from ...runs.card import Card
from ...runs.checks import build_arguments
from ...runs.decoding_settings import store_in_checkpoints
from ...runs.driver import Run
from ...runs.origin import Origin
from ...runs.protocol import Pretrained, Scored
from ...runs.recipe import Recipe, RunSettings
from ...runs.results import fit
from ...runs.run_trainer import RunTrainer
from ...runs.selection import Assessment
from ...runtime.processes import on_main_process
from ...scoring.metrics import Scorer
from ...scoring.settings import ScoringSettings
from ...scoring.worth import score_test_set
from ...storage.manifest import RECIPE_FILE
from ...trainer.arguments import CLRSeq2SeqTrainingArguments, CLRTrainingArguments
from .assessment import assess
from .card import make_card
from .directions import Directions
from .fine_tuning import FineTuning
from .from_scratch import FromScratch
from .generation import configure_generation, tune_generation
from .lineage import load_run_data, record_of, trained_on
from .mix_trainer import MixTrainer, require_mixable
from .model import TranslationModel, with_rows
from .settings import ModelSettings
from .start import Start
from .validation_sets import needs_translations, prefixed, validation_sets

logger = logging.getLogger(__name__)

SETTINGS = (CorpusSettings, MixSettings, ModelSettings, ScoringSettings, RunSettings, CLRSeq2SeqTrainingArguments)

# For a run with no `auto_recipe`.
_FALLBACK_MAX_TOKENS = 4096
# From this share of a corpus on, its held-out pairs may be worth a second run.
_LARGE_HELD_OUT_SHARE = 0.05


class TranslationTask:
    """Implements `runs.protocol.Task`. Its `start` has the steps that depend on where the model comes from."""

    name: ClassVar[str] = TRANSLATION
    classes: ClassVar[tuple[type, ...]] = SETTINGS

    def __init__(self, recipe: Recipe) -> None:
        self.recipe = recipe
        self.origin = Origin.of(recipe.values)
        self.model_settings = recipe.settings(ModelSettings)
        self.scoring = recipe.settings(ScoringSettings)
        mix = recipe.settings(MixSettings)
        languages = mix.first_languages(recipe.values)
        profile = self._profile(mix)
        self.directions = Directions(profile, mix.directions)
        self.corpora = DataSettings(recipe.settings(CorpusSettings, **asdict(profile) | languages), mix)
        mix.check_weights(self.corpora.corpus)
        self.args = self._arguments(mix, profile)
        self.scorers = {name: Scorer(own, self.scoring.metrics) for name, own in self.directions.profiles.items()}
        self.start: Start
        if self.model_settings.model_name_or_path:
            self.start = FineTuning(self.model_settings, self.args, self.directions, recipe.awaits_plan)
        else:
            self.start = FromScratch(self.model_settings, self.args, self.directions, self.origin)

    @property
    def data_settings(self) -> object:
        return self.corpora, self.args.monolingual_file

    @staticmethod
    def defaults(given: Mapping[str, Any]) -> dict[str, Any]:
        # A given rate most likely comes from a recipe for AdamW.
        is_searched = "learning_rate" not in given and given.get("auto_find_lr", True)
        defaults = {"max_tokens": _FALLBACK_MAX_TOKENS, "auto_recipe": is_searched or given.get("optim") in OPTIMIZERS}
        if len(given.get("language_pairs", [])) > 1:
            defaults["sampling_temperature"] = TEMPERATURE
        start = FineTuning if "model_name_or_path" in given else FromScratch
        return defaults | start.defaults(given)

    def load_pretrained(self) -> Pretrained | None:
        return self.start.load()

    def load_data(self) -> Mix:
        mix = load_run_data(self.recipe, self.corpora, self._learned)
        metric = str(self.args.metric_for_best_model).removeprefix("eval_")
        if metric.rpartition("_")[0] in mix.directions.keys() - {PLAIN, *mix.having("validation")}:
            raise UsageError(f"metric_for_best_model is {metric}, but that direction has no validation set.")
        return mix.with_monolingual(self.args.monolingual_file) if self.args.monolingual_file else mix

    def has_validation(self, data: Mix) -> bool:
        return bool(data.having("validation") or data.settings.extra_sets)

    def choose(self, data: Mix, pretrained: Pretrained | None, searches: bool) -> RecipePlan:
        values = self.recipe.values
        given = {name: values[name] for name in values.keys() & (self.recipe.given | self.recipe.given_before)}
        if self.origin:
            # It keeps its batch size, for which its peak was found.
            batch = {name: values[name] for name in values.keys() & {"max_tokens", "gradient_accumulation_steps"}}
            return chosen_for_continuation(self.start.choose(data, pretrained, given | batch), values)
        if searches:
            given["auto_find_lr"] = True
        return self.start.choose(data, pretrained, given)

    def build_model(
        self, data: Mix, pretrained: Pretrained | None, tokenizer: PreTrainedTokenizerBase | None
    ) -> TranslationModel:
        start = self.start.build(data, pretrained, tokenizer)
        configure_generation(start.network, self.args, self.scoring.num_beams, self.model_settings.no_repeat_ngram_size)
        return with_rows(start, data, self.directions, record_of(data, self._learned))

    def build_trainer(self, data: Mix, model: TranslationModel, args: CLRTrainingArguments) -> MixTrainer:
        first, further = validation_sets(data, model, self.scorers if args.predict_with_generate else None)
        new_tokens = sorted({*model.start.new_tokens, *(args.new_token_ids or ())})
        return MixTrainer(
            model.start.trainable,
            # Decoding is tuned in `finish`, once the best weights are chosen.
            args.with_values(new_token_ids=new_tokens, tune_decoding=False),
            supplies=model.supplies,
            monolingual=data.monolingual,
            first_set=first,
            further_sets=further,
            train_dataset=model.rows,
            processing_class=model.tokenizer,
            callbacks=list(model.start.callbacks),
        )

    def save_context(self, data: Mix, model: TranslationModel, folder: Path) -> None:
        write_sets(folder, data.evaluation_sets())
        model.trained_on.save(folder)
        model.translator.profile.with_directions(self.directions.named).save(folder)

    def train(self, data: Mix, model: TranslationModel, trainer: RunTrainer, checkpoint: Path | None) -> dict[str, Any]:
        return fit(trainer, checkpoint)

    def assess(self, data: Mix, model: TranslationModel, is_compared: bool) -> Assessment:
        return assess(data, model.translators, self.scorers, is_compared)

    def finish(
        self, data: Mix, model: TranslationModel, trainer: RunTrainer, results: dict[str, Any]
    ) -> dict[str, Any]:
        run = self.recipe.folder.path
        self.start.finish(model.start, run)
        if self.args.tune_decoding:
            is_ban_given = bool(self.model_settings.no_repeat_ngram_size)
            tune_generation(model, data, self.scorers, self.args.metric_for_best_model, is_ban_given)
            on_main_process(partial(store_in_checkpoints, run, model.network))
        if not self.origin:  # A continuation keeps its origin's sets.
            _tell_of_held_out_pairs(data, run)
        mix = "; ".join(f"{name}: {text}" for name, text in trainer.describe_mix().items())
        return {"mix": mix} if mix else {}

    def test(self, data: Mix, model: TranslationModel) -> Scored:
        scores: dict[str, Any] = {}
        samples: dict[str, Any] = {}
        rows: list[tuple[str, str, str]] = []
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
        return make_card(self.corpora.corpus, self.model_settings, data, model.translator, trainer, results)

    def _profile(self, mix: MixSettings) -> TextProfile:
        """A model that is fine-tuned goes on with the preparation that it was trained with."""
        base = self.model_settings.model_name_or_path
        inherited = load_profile(base) if base else TextProfile()
        if self.recipe.values.get("stand_in_share"):
            inherited = replace(inherited, carries_numbers=True)
        return inherited.with_directions(mix.directions).updated(self.recipe.values)

    def _arguments(self, mix: MixSettings, profile: TextProfile) -> CLRSeq2SeqTrainingArguments:
        values = self.recipe.values
        implied = {}
        if "ddp_find_unused_parameters" not in values:
            # A pretrained model may have weights that no batch reaches, such as a part for pictures.
            implied["ddp_find_unused_parameters"] = bool(self.model_settings.model_name_or_path)
        if needs_translations(str(values.get("metric_for_best_model", "nll")), mix, bool(self.scoring.metrics)):
            implied["predict_with_generate"] = True
        args = build_arguments(self.recipe, CLRSeq2SeqTrainingArguments, **implied)
        if mix.train_weights or mix.language_pairs or args.subword_dropout:
            require_mixable(args)
        for name in ("joined_share", "swapped_share"):
            if getattr(args, name) and (mix.language_pairs or profile.source_prefix):
                raise UsageError(f"{name} would put a tag or a prefix in the middle of a source.")
        if args.monolingual_file and (mix.language_pairs or profile.source_prefix or "model_name_or_path" in values):
            raise UsageError(
                "monolingual_file is for a model from scratch, with one direction and no prefix. Otherwise translate "
                "the text with a model of the reverse direction, and give the pairs as --synthetic_file."
            )
        return args

    @cached_property
    def _learned(self) -> TrainedOn:
        """What the weights that the run starts from were trained on. A continuation may have outlived its origin."""
        weights: str | Path | None = self.model_settings.model_name_or_path or self.args.resume_from_checkpoint
        if self.origin:
            weights = self.origin.folder.path if self.origin.folder.path.exists() else self.recipe.folder.path
        return (trained_on(weights) if weights else None) or TrainedOn()


def _tell_of_held_out_pairs(data: Mix, run: Path) -> None:
    """Only a second run can learn them, since the model that is saved is the one that is scored."""
    held_out = sum(corpus.rows.get(split, 0) for corpus in data.corpora for split in corpus.held_out)
    if held_out >= _LARGE_HELD_OUT_SHARE * sum(corpus.read for corpus in data.corpora):
        logger.info(
            "%s pairs were held out. A second model can learn them too, but then it cannot be scored. To train it: "
            "hf-clr train %s --validation_size 0 --test_size 0 --output_dir %s-all",
            f"{held_out:,}",
            run / RECIPE_FILE,
            run,
        )


def train(recipe: str | Path | None = None, **settings: Unpack[TrainKeywords]) -> dict[str, Any]:
    """Train, score and save a translation model, as `hf-clr train` does.

    Called again with the same settings, it resumes an unfinished run and leaves a finished one as it is.

    Args:
        recipe: A YAML file of settings.
        **settings: The flags of `hf-clr train`, which override the recipe. To unset a key of the recipe, give it the
            value None. A new run needs `output_dir`, a corpus and its languages. These are usually given as
            `dataset_name`, `source_lang` and `target_lang`.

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
