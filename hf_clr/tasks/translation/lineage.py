"""What a run takes over from the models before it: the record of what they were trained on, and held-out sets."""

from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from ...config.values import pick
from ...corpora.corpus import Corpus
from ...corpora.holding_out import Sets, read_sets
from ...corpora.inputs import splits_fingerprint, with_drawn_sets, with_sets
from ...corpora.mix import DataSettings, Mix, load_mix
from ...corpora.settings import CorpusSettings, MixSettings
from ...data.cache import cached_folder
from ...data.languages import standard_language
from ...data.splits import LOCATIONS, SPLITS
from ...data.trained_on import CUT_FROM_CORPUS, TrainedOn, pair_hashes, sentence_hashes
from ...errors import UsageError
from ...models.profile import TextProfile
from ...runs.folder import RunFolder
from ...runs.origin import Origin
from ...runs.recipe import Recipe
from ...storage.manifest import KEPT_SETS_FILE
from ...storage.migrations import exported_corpus

_READING = ("source_lang", "source_column", "target_column", "dataset_config_name", "standard_split")


def load_run_data(recipe: Recipe, settings: DataSettings, learned: TrainedOn) -> Mix:
    """A resumed run keeps its own sets, and a continuation its origin's. Any other draws from what is not `learned`."""
    own = recipe.folder
    origin = Origin.of(recipe.values)
    is_begun = not recipe.overwrites and own.is_run and own.is_occupied and (own.path / KEPT_SETS_FILE).is_file()
    if origin:
        first = own if is_begun and Origin.of(own.settings()) == origin else origin.folder
        return load_mix(settings, partial(with_sets, kept=_continued_sets(recipe, origin, first)), first == own)
    mix = load_mix(settings, lambda found: [replace(each, learned=learned) for each in found], is_begun)
    if is_begun and (kept := read_sets(own.path)) != mix.evaluation_sets():
        return load_mix(settings, partial(with_drawn_sets, kept=kept), is_begun)
    return mix


def _continued_sets(recipe: Recipe, origin: Origin, keeper: RunFolder) -> dict[str, Sets]:
    """All but a set that the recipe names anew."""
    if keeper == origin.folder:
        origin.check(recipe.task)
    if (keeper.path / KEPT_SETS_FILE).is_file():
        kept = read_sets(keeper.path)
    elif mix := _own_corpus(keeper.path, {}):
        kept = mix.evaluation_sets()
    else:
        raise UsageError(
            f"{keeper.path} has no {KEPT_SETS_FILE}, so its held-out sets must come from its own corpus, which has "
            "moved or changed. Restore it, and name the larger one with --train_file."
        )
    stored = origin.folder.settings() if origin.folder.is_run else recipe.values
    named = {split for split in SPLITS if recipe.values.get(f"{split}_file") not in (None, stored.get(f"{split}_file"))}
    return {name: {split: sets[split] for split in sets.keys() - named} for name, sets in kept.items()}


def record_of(mix: Mix, learned: TrainedOn) -> TrainedOn:
    """That of a model that had `learned`, and is trained on this mix."""
    held_out = {
        set_name(split, languages.split(":")): pair_hashes(pairs)
        for languages, sets in mix.evaluation_sets().items()
        for split, pairs in sets.items()
    }
    held_out[CUT_FROM_CORPUS] = _cut_from_corpus(mix, held_out, learned)
    reading = {name: value for name in _READING if (value := getattr(mix.corpora[0].settings, name))}
    return TrainedOn(learned.joined_sources(*map(_source_hashes, mix.directions.values())), held_out, reading)


def _cut_from_corpus(mix: Mix, held_out: Mapping[str, np.ndarray], learned: TrainedOn) -> np.ndarray:
    """Return the hashes of the pairs that were cut from a training corpus, and not given as a set of their own."""
    hashes = [learned.cut_pairs]
    for corpus in mix.corpora:
        names = {set_name(split, corpus.settings.languages) for split in corpus.held_out}
        for name in names & held_out.keys():
            # A continuation holds out all the sets of its origin, whose record tells which of them were cut.
            is_inherited = name in learned.held_out and np.array_equal(held_out[name], learned.held_out[name])
            if not is_inherited:
                hashes.append(held_out[name])
    return np.unique(np.concatenate(hashes))


def set_name(split: str, languages: Iterable[str]) -> str:
    """The same in both directions, as `pair_hashes` are."""
    return "-".join([split, *sorted(map(standard_language, languages))])


def _source_hashes(corpus: Corpus) -> np.ndarray:
    def build(folder: Path) -> None:
        np.save(folder / "hashes", sentence_hashes(text for sources, _ in corpus.prepared("train") for text in sources))

    return np.load(cached_folder("sources", [corpus.table("train"), corpus.is_reversed], build) / "hashes.npy")


def trained_on(model: str | Path, elsewhere: Mapping[str, Any] | None = None) -> TrainedOn | None:
    """A model's record. A run that has none gets it from its corpus, if that is unchanged, here or `elsewhere`."""
    if (stored := TrainedOn.load(model)) or not (mix := _own_corpus(Path(model), elsewhere or {})):
        return stored
    run = RunFolder.of_model(model)
    parent = run.is_run and (run.settings().get("continue_from") or run.settings().get("model_name_or_path"))
    is_other = parent and Path(parent).resolve() != run.path.resolve()
    return record_of(mix, (trained_on(str(parent)) if is_other else None) or TrainedOn())


def _own_corpus(model: Path, elsewhere: Mapping[str, Any]) -> Mix | None:
    run = RunFolder.of_model(model)
    if run.is_run:
        stored = run.settings()
        fingerprint = run.record()["corpus"]
    elif exported := exported_corpus(model):
        stored, fingerprint = exported
    else:
        return None
    keep = with_sets if "continue_from" in stored else with_drawn_sets
    adapt = partial(keep, kept=read_sets(run.path)) if (run.path / KEPT_SETS_FILE).is_file() else list
    moved = {name: elsewhere.get(name) for name in LOCATIONS if name in elsewhere or name == "dataset_name"}
    # Nothing is fetched from the Hub unasked.
    is_at_hand = Path(stored.get("dataset_name", ".")).expanduser().exists()
    places = [stored] if is_at_hand else []
    if elsewhere:
        places.append({**stored, **moved})
    for values in places:
        with suppress(UsageError):
            mixing = MixSettings(**pick(values, MixSettings))
            values = asdict(TextProfile.load(model)) | values | mixing.first_languages({})
            mix = load_mix(DataSettings(CorpusSettings(**pick(values, CorpusSettings)), mixing), adapt, is_begun=True)
            if splits_fingerprint(mix.fingerprint) == splits_fingerprint(fingerprint):
                return mix
    return None
