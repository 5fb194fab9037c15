"""`auto_recipe` on the command line: the rule's choices, with the vocabulary and the shape that a script has fixed."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from itertools import compress
from typing import Any

from ...models.marian import MAX_POSITIONS
from ...models.shapes import read_overrides
from ...trainer.auto_recipe import mean_length
from ...trainer.auto_rule import (
    Choice,
    Choices,
    choose_adapters,
    choose_shape,
    choose_training,
    choose_vocabulary,
    two_digits,
    with_adapters,
)
from ...trainer.situation import Device, Network, Situation
from .corpus.mix import Mix
from .models.encoding import Encoder
from .models.pretrained import max_positions

_Sides = tuple[list[list[int]], list[list[int]]]

_PAIRS_SAMPLED = 5000
_EVALUATIONS = 10
_STAND_IN_SHARE = 0.04
_UNKNOWN_SHARE = 0.15
_REPORTING = ("eval_strategy", "save_strategy", "eval_steps", "save_steps", "early_stopping_patience")


def choose_from_scratch(
    data: Mix, args: Any, given: Mapping[str, Any], vocabulary: Callable[[int | None], Any]
) -> Choices:
    """`vocabulary` gives the tokenizer of a size."""
    pairs, sample, device = _count_pairs(data), [*_sample(data)], Device.of(args)
    characters = pairs * sum(len(source) + len(target) for source, target in sample) // len(sample)
    choices = {} if given.keys() & {"vocab_size", "tokenizer_name"} else {"vocab_size": choose_vocabulary(characters)}
    tokenizer = vocabulary(choices["vocab_size"].value if choices else given.get("vocab_size"))
    overrides = read_overrides(given.get("config_overrides"))
    if not (overrides or "architecture" in given):
        choices["architecture"] = choose_shape(pairs, characters, len(tokenizer), device, given)
    shape = choices["architecture"].value if "architecture" in choices else given.get("architecture", "small")
    given = {**given, "dropout": overrides["dropout"]} if "dropout" in overrides else given
    network = Network.of_shape(shape, len(tokenizer), overrides)
    encoder = Encoder(tokenizer)
    pairs, sides = _fitting(data, _encoded(sample, encoder), overrides.get("max_position_embeddings", MAX_POSITIONS))
    tokens = pairs * _mean_length(sides, encoder)
    situation = Situation(pairs, tokens, network, device, _with_implied(given, args))
    choices |= choose_training(situation)
    if not situation.is_large:  # A large corpus keeps the known good recipe.
        choices["stand_in_share"] = Choice(_STAND_IN_SHARE, "so that it can carry any tags and glossary terms")
        choices["retry_loops"] = Choice(True, "a model of a small corpus loops on unfamiliar text")
    if "dropout" in overrides:
        del choices["dropout"]
    if "tokenizer_name" in given or args.token_batch_clashes():  # Its pieces may be of a kind that cannot be split.
        choices.pop("subword_dropout", None)
        choices.pop("joined_share", None)
    if given.keys() & {"tokenizer_name", "language_pairs", "source_prefix"}:  # A side may then be no plain sentence.
        choices.pop("two_way_share", None)
        choices.pop("joined_share", None)
    return choices | _reporting(situation)


def choose_fine_tuning(
    data: Mix, args: Any, given: Mapping[str, Any], model: Any, encoder: Encoder, has_new_language: bool
) -> Choices:
    network = replace(Network.of(model), is_fresh=False)  # A named model keeps its weights, whatever they look like.
    device = Device.of(args)
    choices = {} if "lora_rank" in given else choose_adapters(network, device)
    if rank := choices["lora_rank"].value if choices else given.get("lora_rank"):
        network = with_adapters(network, rank)
    pairs, sides = _fitting(data, _encoded([*_sample(data)], encoder), max_positions(model.config))
    tokens, is_new = pairs * _mean_length(sides, encoder), has_new_language or _has_new_script(sides, encoder)
    return choices | choose_training(Situation(pairs, tokens, network, device, _with_implied(given, args), is_new))


def _has_new_script(sides: _Sides, encoder: Encoder) -> bool:
    """A model with no language codes shows a new language only by the pieces that it lacks."""
    unknown = encoder.tokenizer.unk_token_id
    if unknown == encoder.end:  # A vocabulary of bytes lacks nothing.
        return False
    return any(sum(ids.count(unknown) for ids in side) > _UNKNOWN_SHARE * sum(map(len, side)) for side in sides)


def _count_pairs(data: Mix) -> int:
    return sum(corpus.rows["train"] for corpus in data.directions.values())


def _sample(data: Mix) -> Iterator[tuple[str, str]]:
    stride = _count_pairs(data) // _PAIRS_SAMPLED + 1
    for corpus in data.directions.values():
        for sources, targets in corpus.prepared("train"):
            yield from zip(sources[::stride], targets[::stride], strict=True)


def _encoded(sample: list[tuple[str, str]], encoder: Encoder) -> _Sides:
    sources, targets = map(list, zip(*sample, strict=True))
    return encoder.sources(sources), encoder.targets(targets)


def _fitting(data: Mix, sample: _Sides, positions: int) -> tuple[int, _Sides]:
    """About how many training pairs are short enough for the model, and those of the sample that are."""
    fits = [max(len(source), len(target)) <= positions for source, target in zip(*sample, strict=True)]
    sources, targets = ([*compress(side, fits)] for side in sample)
    return data.fitting_pairs(sum(fits) / len(fits)), (sources, targets) if any(fits) else sample


def _mean_length(sides: _Sides, encoder: Encoder) -> float:
    rows = [*map(encoder.row, *sides)]
    return mean_length([row["input_ids"] for row in rows], [row["labels"] for row in rows])


def _with_implied(given: Mapping[str, Any], args: Any) -> dict[str, Any]:
    """With what follows from the user's other settings."""
    rows = {"per_device_train_batch_size": args.per_device_train_batch_size} if args.max_tokens is None else {}
    precision = {} if args.mixed_precision == "no" else {"mixed_precision": args.mixed_precision}
    return {**given, **rows, **precision, "lr_scheduler_type": args.lr_scheduler_type.value}


def _reporting(situation: Situation) -> Choices:
    """An evaluation after each of many short passes would take much of the time, and its checkpoint much disk."""
    if situation.passes <= _EVALUATIONS or situation.given.keys() & {*_REPORTING, "weight_averaging"}:
        return {}
    interval = two_digits(situation.updates / _EVALUATIONS)
    reason = f"about {_EVALUATIONS} times in the run"
    return {f"{kind}_steps": Choice(interval, reason) for kind in ("eval", "save")}
