"""Load the served models, once each, with a translator for each of their directions."""

import sys
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from ...config.values import build, pick
from ...data.direction import Direction
from ...data.languages import closest_codes, is_real_language
from ...decoding.options import DecodingSettings, ModelText
from ...decoding.translator import Translator
from ...errors import UsageError
from ...models.model_files import load_profile
from ...models.profile import TextProfile
from .languages import in_words, public_code
from .protocol import Answer

# Two keep the processor busy, and more would only make the batches smaller.
_MOST_LANES = 2


class ServedModel:
    """A model in one direction. Only the decoding threads call it.

    Attributes:
        lanes: How many batches it should be given at once.
    """

    def __init__(self, translator: Translator) -> None:
        self._plain = translator
        self._wider: dict[int, Translator] = {}
        engine = translator.engine
        if not translator.generation.do_sample:  # Any conversion is made now, and not while a client waits.
            engine = engine.for_search(translator.generation, sys.maxsize)
        self.lanes = min(engine.batcher.workers, _MOST_LANES)

    def __call__(self, texts: list[str], alternatives: int) -> list[Answer]:
        if not alternatives:
            found = self._plain.translate_with_warnings(texts, progress=False)
            return [Answer(each.text, [], each.warnings) for each in found]
        answers = []
        for row in self._translator_for(alternatives + 1).alternatives(texts, progress=False):
            best, *others = dict.fromkeys(each["text"] for each in row["translations"])
            answers.append(Answer(best, others, row["warnings"]))
        return answers

    def _translator_for(self, n_best: int) -> Translator:
        if n_best not in self._wider:
            plain = self._plain
            beams = plain.settings.num_beams
            settings = replace(plain.settings, n_best=n_best, num_beams=beams and max(beams, n_best))
            self._wider[n_best] = Translator(plain.engine, plain.tokenizer, plain.profile, settings)
        return self._wider[n_best]


class _Offer(NamedTuple):
    """One direction of one model, before any weights are read."""

    model: str
    profile: TextProfile


def load_models(models: Sequence[str], values: Mapping[str, object]) -> dict[Direction, ServedModel]:
    """Return what translates each direction, by its public codes. `values` are the typed flags."""
    if len(models) > 1 and (own := pick(values, ModelText)):
        raise UsageError(f"--{next(iter(own))} describes one model, and you named {len(models)}.")
    settings = build(DecodingSettings, values)
    offers = _by_direction([_Offer(model, profile) for model in models for profile in _profiles(model, values)])

    loaded: dict[str, Translator] = {}
    served = {}
    for direction, (model, profile) in offers.items():
        if first := loaded.get(model):
            translator = Translator(first.engine, first.tokenizer, profile, settings)
        else:
            translator = loaded[model] = Translator.from_settings(model, profile, settings)
        served[direction] = ServedModel(translator)
    return served


def _profiles(model: str, values: Mapping[str, object]) -> list[TextProfile]:
    """Return a model's profile for each of its directions that the flags allow."""
    stored = load_profile(model)
    asked = stored.in_use(values)
    if directions := _open_directions(asked):
        return [
            stored.in_use({**values, "source_lang": source, "target_lang": target}) for source, target in directions
        ]
    for side in ("source_lang", "target_lang"):
        code = getattr(asked, side)
        # A corpus may call its sides anything, such as src and tgt, and no client would ask for those.
        if not (values.get(side) or (code and is_real_language(code))):
            raise UsageError(
                f"The languages of {model} are unknown. Serve it alone, with --source_lang and --target_lang."
            )
    return [asked]


def _open_directions(profile: TextProfile) -> list[Direction]:
    """Return those of a model's own directions, or of T5's tasks, that fit the languages which are already chosen."""
    if profile.directions:
        pairs = profile.directions.split()
    elif (profile.source_lang and profile.target_lang) or profile.source_prefix is not None:
        return []
    else:
        pairs = [*(profile.task_prefixes or ())]
    directions = [*map(Direction.read, pairs)]
    for side, chosen in enumerate((profile.source_lang, profile.target_lang)):
        if chosen:
            codes = closest_codes(chosen, {each[side] for each in directions})
            directions = [each for each in directions if each[side] in codes]
    return directions


def _by_direction(offers: Sequence[_Offer]) -> dict[Direction, _Offer]:
    pairs = [(str(each.profile.source_lang), str(each.profile.target_lang)) for each in offers]
    codes = {code for pair in pairs for code in pair}
    found: dict[Direction, _Offer] = {}
    for (source, target), offer in zip(pairs, offers, strict=True):
        direction = Direction(public_code(source, codes), public_code(target, codes))
        if direction in found:
            both = f"{found[direction].model} and {offer.model}"
            raise UsageError(f"{both} both translate {in_words([direction])}. Serve each on a port of its own.")
        found[direction] = offer
    return found
