"""What a run takes over from the models before it: the record of what they were trained on, and held-out sets."""

from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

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
from ...storage.manifest import KEPT_SETS_FILE
from ...storage.migrations import exported_corpus

if TYPE_CHECKING:
    from ...runs.origin import Origin
    from ...runs.recipe import Recipe

_READING = ("source_lang", "source_column", "target_column", "dataset_config_name", "standard_split")


def load_run_data(recipe: "Recipe", settings: DataSettings, learned: TrainedOn) -> Mix:
    """Load a run's corpora, with the right validation and test sets.

    A resumed run keeps its own sets, and a continuation keeps its origin's. Any other run draws its sets from the
    pairs that are not `learned`.
    """
    from ...runs.origin import Origin  # It imports torch, which `evaluate` may do without.

    own = recipe.folder
    origin = Origin.of(recipe.values)
    is_begun = not recipe.overwrites and own.is_run and own.is_occupied and (own.path / KEPT_SETS_FILE).is_file()
    if origin:
        is_resumed = is_begun and Origin.of(own.settings()) == origin
        keeper = own if is_resumed else origin.folder
        return load_mix(settings, partial(with_sets, kept=_continued_sets(recipe, origin, keeper)), keeper == own)
    mix = load_mix(settings, lambda found: [replace(each, learned=learned) for each in found], is_begun)
    if is_begun:
        kept = read_sets(own.path)
        if kept != mix.evaluation_sets():
            return load_mix(settings, partial(with_drawn_sets, kept=kept), is_begun)
    return mix


def _continued_sets(recipe: "Recipe", origin: "Origin", keeper: RunFolder) -> dict[str, Sets]:
    """Return the held-out sets of the run in `keeper`, except any that the recipe names anew."""
    if keeper == origin.folder:
        origin.check(recipe.task)
    if (keeper.path / KEPT_SETS_FILE).is_file():
        kept = read_sets(keeper.path)
    else:
        mix = _own_corpus(keeper.path, {})
        if not mix:
            raise UsageError(
                f"{keeper.path} has no {KEPT_SETS_FILE}, so its held-out sets must come from its own corpus, which has "
                "moved or changed. Restore it, and name the larger one with --train_file."
            )
        kept = mix.evaluation_sets()
    stored = origin.folder.settings() if origin.folder.is_run else recipe.values
    named = {split for split in SPLITS if recipe.values.get(f"{split}_file") not in (None, stored.get(f"{split}_file"))}
    return {name: {split: sets[split] for split in sets.keys() - named} for name, sets in kept.items()}


def record_of(mix: Mix, learned: TrainedOn) -> TrainedOn:
    """Return the training record of a model that had already `learned` some data, and is trained on this mix."""
    held_out = {}
    for languages, sets in mix.evaluation_sets().items():
        for split, pairs in sets.items():
            held_out[set_name(split, languages.split(":"))] = pair_hashes(pairs)
    held_out[CUT_FROM_CORPUS] = _cut_from_corpus(mix, held_out, learned)
    settings = mix.corpora[0].settings
    reading = {name: getattr(settings, name) for name in _READING if getattr(settings, name)}
    source_hashes = [_source_hashes(corpus) for corpus in mix.directions.values()]
    return TrainedOn(learned.joined_sources(*source_hashes), held_out, reading)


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
    """Return a held-out set's name in the record. It is the same in both directions, as `pair_hashes` are."""
    return "-".join([split, *sorted(map(standard_language, languages))])


def _source_hashes(corpus: Corpus) -> np.ndarray:
    def build(folder: Path) -> None:
        np.save(folder / "hashes", sentence_hashes(text for sources, _ in corpus.prepared("train") for text in sources))

    return np.load(cached_folder("sources", [corpus.table("train"), corpus.is_reversed], build) / "hashes.npy")


def trained_on(model: str | Path, elsewhere: Mapping[str, Any] | None = None) -> TrainedOn | None:
    """Return the record of what a model was trained on.

    A run that has none gets it from its corpus, if that is unchanged, in its old place or `elsewhere`.
    """
    stored = TrainedOn.load(model)
    if stored:
        return stored
    mix = _own_corpus(Path(model), elsewhere or {})
    if not mix:
        return stored
    run = RunFolder.of_model(model)
    settings = run.settings() if run.is_run else {}
    parent = settings.get("continue_from") or settings.get("model_name_or_path")
    inherited = None
    if parent and Path(parent).resolve() != run.path.resolve():
        inherited = trained_on(str(parent))
    return record_of(mix, inherited or TrainedOn())


def _own_corpus(model: Path, elsewhere: Mapping[str, Any]) -> Mix | None:
    """Load the corpus that a model was trained on, or return None if it cannot be found unchanged."""
    run = RunFolder.of_model(model)
    if run.is_run:
        stored = run.settings()
        fingerprint = run.record()["corpus"]
    else:
        exported = exported_corpus(model)
        if not exported:
            return None
        stored, fingerprint = exported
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
