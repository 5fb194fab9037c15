"""What a translation model's card says."""

from pathlib import Path
from typing import Any

from ...corpora.mix import Mix
from ...corpora.settings import CorpusSettings
from ...data.languages import base_language
from ...decoding.translator import Translator
from ...models.tokenizing.prompts import usage_without_us
from ...runs.card import Card, public_names, scores_in
from ...runs.results import describe_schedule
from ...runs.run_trainer import RunTrainer
from .settings import ModelSettings


def make_card(
    corpus: CorpusSettings,
    wanted: ModelSettings,
    data: Mix,
    translator: Translator,
    trainer: RunTrainer,
    results: dict[str, Any],
) -> Card:
    """Return the model card of a finished run: its scores, its data and how it was trained."""
    profile = translator.profile
    base = wanted.model_name_or_path
    facts = {
        "Corpus": public_names(corpus.dataset_name, *(corpus.train_file or ())),
        "Splits": data.summary(trainer.supplies),
        "Moses tokens": "yes" if profile.moses_tokenize else None,
        "Lower-cased": "yes" if profile.lowercase else None,
        "Source prefix": profile.prefix or None,
        "Vocabulary from": public_names(wanted.tokenizer_name) or None,
    }
    shape = ", ".join(part for part in (wanted.architecture, wanted.config_overrides) if part)
    training: dict[str, Any] = {
        "Started from": public_names(base) or f"scratch ({shape})",
        "Continued from": public_names(wanted.continue_from) or None,
        "LoRA rank (merged)": wanted.lora_rank,
        **describe_schedule(trainer),
    }
    scores = scores_in(results) | {"Beams": translator.generation.num_beams}
    pairs = [each.settings.languages for each in data.directions.values()]
    languages = list(dict.fromkeys(base_language(code) for pair in pairs for code in pair))
    sections = {"Scores": scores, "Data": facts, "Mix": trainer.describe_mix(), "Training": training}
    metadata: dict[str, Any] = {"pipeline_tag": "translation", "language": languages}
    if base and not Path(base).exists():  # The Hub refuses a card that names a base model that is not on the Hub.
        metadata["base_model"] = base
    return Card(
        "Translation " + ", ".join(f"from {source} to {target}" for source, target in pairs),
        metadata,
        {heading: section for heading, section in sections.items() if section},
        usage_without_us(profile) if profile.prompt else None,
    )
