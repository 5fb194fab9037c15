"""A run's model with its training rows, and what those rows say about the text that it will know."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from datasets import Dataset, concatenate_datasets
from transformers import PreTrainedModel, PreTrainedTokenizerBase

from ...corpora.corpus import Corpus
from ...corpora.mix import Mix, Supply
from ...corpora.token_rows import encode_sections
from ...data.languages import standard_language
from ...data.trained_on import TrainedOn
from ...decoding.engine import corpus_length_ratio
from ...decoding.text.protected import MARKUP
from ...decoding.text.sentences import share_of_paragraphs
from ...decoding.translator import Translator
from ...models.kinds import max_positions
from ...models.output_loss import IGNORED_LABEL
from ...models.profile import TextProfile
from ...models.tokenizing.encoding import Encoder
from ...trainer.pair_rows import sample_rows
from ...trainer.token_batches import SIDES, measure_lengths
from .directions import Directions, translators_for
from .start import StartingModel

_PAIRS_SAMPLED = 1000
# Merged adapters are tried on so many.
_ROWS_KEPT = 16


@dataclass(frozen=True)
class TranslationModel:
    """All that a run's later steps need of its model.

    Attributes:
        start: The network and its tokenizer.
        encoders: By direction.
        profiles: By direction, with the language codes in use and the facts of the training text.
        rows: The tokenised training pairs.
        supplies: The sections that lie end to end in the rows.
        trained_on: The record of the sentences that it will have seen.
    """

    start: StartingModel
    encoders: Mapping[str, Encoder]
    profiles: Mapping[str, TextProfile]
    rows: Dataset
    supplies: Sequence[Supply]
    trained_on: TrainedOn

    @property
    def network(self) -> PreTrainedModel:
        return self.start.network

    @property
    def tokenizer(self) -> PreTrainedTokenizerBase:
        return self.start.tokenizer

    @cached_property
    def translators(self) -> dict[str, Translator]:
        """By direction. They are made on first use, when the trainer has put the network on its device."""
        return translators_for(self.network, self.tokenizer, self.profiles)

    @property
    def translator(self) -> Translator:
        return next(iter(self.translators.values()))


def with_rows(start: StartingModel, data: Mix, directions: Directions, trained_on: TrainedOn) -> TranslationModel:
    """Tokenise the training pairs for this model."""
    translators = directions.translators(start.network, start.tokenizer)
    encoders = {name: translator.encoder for name, translator in translators.items()}
    if start.has_own_vocabulary:
        encoders = {name: Encoder(start.tokenizer, own.prefix, is_word_by_word=True) for name, own in encoders.items()}

    parts = []
    sizes: list[int] = []
    for name, corpus in data.directions.items():
        part, section_sizes = encode_sections(corpus, "train", encoders[name], max_positions(start.network.config))
        parts.append(part)
        sizes += section_sizes
    rows = concatenate_datasets(parts)
    supplies = data.supplies(sizes)
    data.report(supplies)

    source_lengths, target_lengths = _lengths(rows, start.network.config.is_encoder_decoder)
    length_ratio = corpus_length_ratio(source_lengths, target_lengths)
    paragraphs, markup = np.min([_shares_of_sources(corpus) for corpus in data.directions.values()], axis=0).tolist()
    profiles = {
        name: translator.profile.trained_on(source_lengths, length_ratio, paragraphs, markup)
        for name, translator in translators.items()
    }
    sample = sample_rows(rows.select_columns(list(SIDES)), _ROWS_KEPT)
    return TranslationModel(replace(start, sample=sample), encoders, profiles, rows, supplies, trained_on)


def _lengths(rows: Dataset, has_encoder: bool) -> tuple[np.ndarray, np.ndarray]:
    """Return the lengths of the sources and of the targets. A decoder-only model's row has both, so it is sampled."""
    if has_encoder:
        targets = rows.select_columns("labels").rename_column("labels", "input_ids")
        return measure_lengths(rows.select_columns("input_ids")), measure_lengths(targets)
    sample = rows[:: len(rows) // _PAIRS_SAMPLED + 1]["labels"]
    prompts = np.array([labels.count(IGNORED_LABEL) for labels in sample])
    return prompts, np.array([len(labels) for labels in sample]) - prompts


def _shares_of_sources(corpus: Corpus) -> tuple[float, float]:
    """Return the share of the training sources that are paragraphs, and the share that have markup."""
    stride = corpus.rows["train"] // _PAIRS_SAMPLED + 1
    sample = [source for sources, _ in corpus.prepared("train") for source in sources[::stride]]
    markup = sum(bool(MARKUP.search(source)) for source in sample) / len(sample)
    return share_of_paragraphs(sample, standard_language(corpus.settings.languages[0])), markup
