"""The decoding settings that a run gives its model: its beam at the start, and any tuned ones at the end."""

import logging
from collections.abc import Mapping

from transformers import PreTrainedModel

from ...corpora.mix import Mix
from ...scoring.metrics import Scorer
from ...scoring.tuning import TuningSet, tune_decoding
from ...trainer.arguments import CLRSeq2SeqTrainingArguments
from .model import TranslationModel
from .settings import NUM_BEAMS

logger = logging.getLogger(__name__)


def configure_generation(
    network: PreTrainedModel, args: CLRSeq2SeqTrainingArguments, num_beams: int | None, no_repeat_ngram_size: int | None
) -> None:
    generation = network.generation_config
    # Each of a decoder-only model's beams would read the prompt again.
    usual_beams = NUM_BEAMS if network.config.is_encoder_decoder else 1
    generation.num_beams = num_beams or args.generation_num_beams or generation.num_beams or usual_beams
    generation.max_length = args.generation_max_length or generation.max_length
    if generation.num_beams > 1:
        # Stopping at the first full set of finished beams, as fairseq does, keeps long loops from winning.
        generation.early_stopping = True
    else:
        generation.early_stopping = None
        generation.length_penalty = None
    if no_repeat_ngram_size:
        generation.no_repeat_ngram_size = no_repeat_ngram_size
        generation.renormalize_logits = True  # An export shares a banned token's probability out too.


def tune_generation(
    model: TranslationModel, data: Mix, scorers: Mapping[str, Scorer], metric: str | None, is_ban_given: bool
) -> None:
    """Give the model the settings that translate the validation pairs of all its directions best."""
    sets = []
    for name, corpus in data.having("validation").items():
        sources, references = corpus.raw("validation")
        sets.append(TuningSet(sources, references, model.translators[name].try_out, scorers[name]))
    generation = model.network.generation_config
    for name, value in tune_decoding(sets, generation.num_beams or 1, metric, is_ban_given).items():
        setattr(generation, name, value)
        if value is not None and name != "renormalize_logits":
            logger.info("Chosen on validation data: %s %s.", name, value)
