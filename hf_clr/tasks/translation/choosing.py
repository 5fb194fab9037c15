"""`auto_recipe` on the command line: measure the corpus and the model, and ask for a plan."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

from transformers import PreTrainedModel, PreTrainedTokenizerBase

from ...auto.facts import Facts, Needs
from ...auto.model_size import choose_shape, choose_vocabulary, with_adapters
from ...auto.plan import Choices, RecipePlan
from ...auto.table import make_plan
from ...corpora.mix import Mix
from ...models.kinds import max_positions
from ...models.shapes import read_overrides
from ...models.tokenizing.encoding import Encoder
from ...trainer.arguments import CLRArgumentsMixin
from ...trainer.counting import Rows, with_counted_memory
from ...trainer.measuring import measure_device, measure_facts, met
from ...trainer.pair_rows import PAIRS_SAMPLED
from .fitting import Fit

# With more unknown tokens than this on one side, the model has never seen that side's script.
_UNKNOWN_SHARE_OF_A_NEW_SCRIPT = 0.15
# A run's own trainer has no optimizer, loss or data set of the user's.
_ABILITIES_OF_A_RUN = Needs.BUILDS_OPTIMIZER | Needs.AUTOCAST | Needs.STOCK_LOSS | Needs.STORED_ROWS | Needs.RUN_FOLDER

Encoders = Mapping[str, Encoder]
# Each sampled pair's source and target ids, by direction.
_Sample = dict[str, list[tuple[list[int], list[int]]]]


def choose_model_size(
    data: Mix,
    args: CLRArgumentsMixin,
    given: Mapping[str, Any],
    vocabulary: Callable[[int | None], PreTrainedTokenizerBase],
) -> RecipePlan:
    """Choose the vocabulary and the shape of a model from scratch. `vocabulary` gives the tokenizer of a size."""
    pairs = _count_pairs(data)
    sample = [pair for texts in _sample_texts(data).values() for pair in texts]
    characters = pairs * sum(len(source) + len(target) for source, target in sample) // len(sample)
    choices: Choices = {}
    size = given.get("vocab_size")
    if size is None and "tokenizer_name" not in given:
        choices["vocab_size"] = choose_vocabulary(characters)
        size = choices["vocab_size"].value
    if "architecture" not in given and not read_overrides(given.get("config_overrides")):
        choices["architecture"] = choose_shape(pairs, characters, len(vocabulary(size)), measure_device(args), given)
    return RecipePlan(choices)


def choose_from_scratch(
    data: Mix, args: CLRArgumentsMixin, given: Mapping[str, Any], model: PreTrainedModel, encoders: Encoders
) -> RecipePlan:
    """Choose how to train a model that has just been drawn."""
    overrides = read_overrides(given.get("config_overrides"))
    if "dropout" in overrides:
        given = {**given, "dropout": overrides["dropout"]}
    facts = _measure(data, args, given, model, encoders, _sample_ids(data, encoders))
    return make_plan(replace(facts, monolingual_lines=data.monolingual.lines if data.monolingual else 0))


def choose_fine_tuning(
    data: Mix,
    args: CLRArgumentsMixin,
    given: Mapping[str, Any],
    model: PreTrainedModel,
    encoders: Encoders,
    lacks_codes: bool,
    fit: Fit,
) -> RecipePlan:
    """Choose how to train a pretrained model. `lacks_codes` says that it has no code for one of the languages."""
    sample = _sample_ids(data, encoders)
    facts = _measure(data, args, given, model, encoders, sample, counts_memory=False)
    network = replace(facts.network, is_fresh=False)  # A named model keeps its weights, whatever they look like.
    if fit.rank:
        network = with_adapters(network, fit.rank)
    unknown_share = _unknown_share(sample, next(iter(encoders.values())))
    has_new_language = lacks_codes or unknown_share > _UNKNOWN_SHARE_OF_A_NEW_SCRIPT
    facts = replace(facts, network=network, has_new_language=has_new_language)

    trainable = partial(fit.outline, has_new_tokens=lacks_codes or unknown_share > 0)
    rows, _ = _fitting_rows(model, encoders, sample)
    adapters: Choices = {"lora_rank": fit.choice} if fit.choice else {}
    return RecipePlan(adapters) | make_plan(with_counted_memory(facts, trainable, args, rows))


def sample_of_rows(data: Mix, model: PreTrainedModel, encoders: Encoders) -> tuple[Rows, int]:
    """Return an even sample of the rows that the model will train on, and how many there are in all."""
    rows, share = _fitting_rows(model, encoders, _sample_ids(data, encoders))
    return rows, data.fitting_pairs(share)


def _measure(
    data: Mix,
    args: CLRArgumentsMixin,
    given: Mapping[str, Any],
    model: PreTrainedModel,
    encoders: Encoders,
    sample: _Sample,
    counts_memory: bool = True,
) -> Facts:
    rows, share = _fitting_rows(model, encoders, sample)
    conditions = {
        Needs.TOKEN_BATCHES: args.max_tokens is not None,
        Needs.VALIDATION_ROWS: bool(data.having("validation")) and not args.generation_config,
    }
    return measure_facts(
        model,
        next(iter(encoders.values())).tokenizer,
        args,
        given=given,
        pairs=data.fitting_pairs(share),
        sample=rows,
        abilities=_ABILITIES_OF_A_RUN | met(conditions),
        counts_memory=counts_memory,
    )


def _fitting_rows(model: PreTrainedModel, encoders: Encoders, sample: _Sample) -> tuple[Rows, float]:
    """Return the rows that are not too long for the model, and their share. If there are none, return them all."""
    positions = max_positions(model.config)
    rows = []
    fitting = []
    for direction, pairs in sample.items():
        for source, target in pairs:
            rows.append(encoders[direction].row(source, target))
            if max(len(source), len(target)) <= positions:
                fitting.append(rows[-1])
    return fitting or rows, len(fitting) / len(rows)


def _unknown_share(sample: _Sample, encoder: Encoder) -> float:
    """Return the share of unknown tokens on the side that has most. Only that shows a new script."""
    unknown = encoder.tokenizer.unk_token_id
    if unknown == encoder.end:  # A vocabulary of bytes lacks nothing.
        return 0
    sides = zip(*(pair for pairs in sample.values() for pair in pairs), strict=True)
    return max(sum(ids.count(unknown) for ids in side) / sum(map(len, side)) for side in sides)


def _count_pairs(data: Mix) -> int:
    return sum(corpus.rows["train"] for corpus in data.directions.values())


def _sample_texts(data: Mix) -> dict[str, list[tuple[str, str]]]:
    """Return an even sample of each direction's training pairs."""
    stride = _count_pairs(data) // PAIRS_SAMPLED + 1
    return {direction: corpus.training_sample(stride) for direction, corpus in data.directions.items()}


def _sample_ids(data: Mix, encoders: Encoders) -> _Sample:
    sample = {}
    for direction, pairs in _sample_texts(data).items():
        sources = encoders[direction].sources([source for source, _ in pairs])
        targets = encoders[direction].targets([target for _, target in pairs])
        sample[direction] = list(zip(sources, targets, strict=True))
    return sample
