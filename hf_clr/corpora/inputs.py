"""Find every file that a run reads, for each pair of languages. Two opposite directions read theirs once."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import combinations, islice
from pathlib import Path

from ..data.cache import fingerprint
from ..data.direction import Direction
from ..data.splits import SPLITS, split_of
from ..data.trained_on import TrainedOn
from ..errors import UsageError
from .discovery import Root, complete_parts, joined_parts, locate_corpus, named_parts
from .formats.columns import Columns, Pair
from .formats.readers import AlignedFiles, PairFile, Part
from .holding_out import Sets, pair_name
from .settings import CorpusSettings, MixSettings

# So many of a part's first pairs are enough to tell whether it has a pair of languages.
_TELLING_PAIRS = 20
# In a fingerprint, this comes between the splits' part and the part for any further data.
_FURTHER = "+"


@dataclass(frozen=True)
class Section:
    """Training pairs that are cleaned by themselves, and have a share of their own."""

    name: str
    place: int  # Its index among the weights. The sections that one name gives in other languages share it.
    parts: list[Part]
    is_synthetic: bool = False


@dataclass(frozen=True)
class Inputs:
    """The files of one pair of languages.

    Attributes:
        drawn_by: The side whose text chooses the held-out pairs.
        kept: An earlier run's evaluation sets. They take the place of the corpus's own, and no others are drawn.
        learned: What the model has been trained on already, which is never held out.
        is_begun: Whether a run has begun on these files. It goes on past what would stop a new one.
    """

    settings: CorpusSettings
    splits: dict[str, list[Part]]
    sections: list[Section]
    extras: dict[str, list[Part]] = field(default_factory=dict)
    drawn_by: int = 0
    has_directions: bool = False
    kept: Sets | None = None
    learned: TrainedOn = field(default_factory=TrainedOn)
    is_begun: bool = False

    def all_parts(self) -> list[Part]:
        synthetic = [section.parts for section in self.sections if section.is_synthetic]
        groups = [*self.splits.values(), *synthetic, *self.extras.values()]
        return [part for parts in groups for part in parts]


@dataclass(frozen=True)
class _Name:
    """One value of a file flag."""

    flag: str
    split: str
    path: str
    place: int


def find_inputs(settings: CorpusSettings, mix: MixSettings, splits: tuple[str, ...] = SPLITS) -> list[Inputs]:
    """Return the files of each pair of languages, read in the direction that `language_pairs` names first."""
    mix.check_weights(settings)
    pairs = [each for place, each in enumerate(mix.directions) if each.reverse not in mix.directions[:place]]
    readings = [replace(settings, source_lang=source, target_lang=target) for source, target in pairs] or [settings]
    if len(pairs) > 1 and (settings.source_column or settings.target_column):
        raise UsageError("source_column and target_column name two languages' columns, and language_pairs has more.")
    flags = [(f"{split}_file", split, getattr(settings, f"{split}_file")) for split in SPLITS]
    flags.append(("synthetic_file", "train", mix.synthetic_file))
    flags.append(("extra_validation", "validation", [path for _, path in mix.extra_sets]))
    names = []
    for flag, split, paths in flags:
        names += [_Name(flag, split, path, place) for place, path in enumerate(paths or ())]
    roots = [locate_corpus(reading) for reading in readings]
    found = {name: _parts_for_each(name, readings, roots) for name in names}
    inputs = []
    for number, (reading, root) in enumerate(zip(readings, roots, strict=True)):
        own = {name: parts[number] for name, parts in found.items() if parts[number]}
        inputs.append(_gather(reading, mix, splits, root, own))
    _require_known_languages(inputs)
    return inputs


def with_sets(inputs: list[Inputs], kept: Mapping[str, Sets] | None) -> list[Inputs]:
    """Return the inputs with an earlier run's evaluation sets, if there are any."""
    if not kept:
        return inputs
    return [replace(each, kept=kept.get(pair_name(each.settings.languages))) for each in inputs]


def with_drawn_sets(inputs: list[Inputs], kept: Mapping[str, Sets]) -> list[Inputs]:
    """Return the inputs with only the kept sets that were drawn at random. The others are read from files again."""

    def drawn(each: Inputs) -> Sets:
        fixed = set(each.splits)
        if each.settings.standard_split:
            fixed.add("validation")
        sets = kept.get(pair_name(each.settings.languages), {})
        return {split: pairs for split, pairs in sets.items() if split not in fixed}

    return [replace(each, kept=drawn(each)) for each in inputs]


def drawing_side(languages: tuple[str, str], directions: Sequence[Direction]) -> int:
    """Return the side in the language that most directions have, so that they all hold the same rows out."""
    counts = Counter(language for direction in directions for language in direction)
    ranks = {language: rank for rank, (language, _) in enumerate(counts.most_common())}
    return min((0, 1), key=lambda side: ranks.get(languages[side], len(ranks)))


def inputs_fingerprint(inputs: Sequence[Inputs]) -> str:
    """Return the splits' fingerprint, followed by one for any synthetic pairs and further validation sets."""

    def by_name(named: Iterable[tuple[str, list[Part]]]) -> dict[str, list[object]]:
        return {name: [part.fingerprint() for part in parts] for name, parts in named}

    further = []
    for each in inputs:
        synthetic = [(f"={section.place}", section.parts) for section in each.sections if section.is_synthetic]
        further.append(by_name([*each.extras.items(), *synthetic]))
    splits = fingerprint(*(by_name(each.splits.items()) for each in inputs))
    if not any(further):
        return splits
    return with_further(splits, fingerprint(further))


def with_further(whole: str, further: str) -> str:
    """Add to a fingerprint that of some data which does not decide the validation and test sets."""
    return whole + _FURTHER + further


def splits_fingerprint(whole: str) -> str:
    """Return the part of a fingerprint that decides the validation and test sets."""
    return whole.partition(_FURTHER)[0]


def _parts_for_each(name: _Name, readings: list[CorpusSettings], roots: list[Root]) -> list[list[Part]]:
    """Return the parts that a name gives to each pair of languages.

    With more than two languages, a name serves those pairs of languages that it has, and must serve one.
    """
    if len(readings) == 1:
        return [named_parts(name.path, name.split, roots[0], readings[0], name.flag)]
    found: list[list[Part]] = []
    errors = []
    for reading, root in zip(readings, roots, strict=True):
        try:
            found.append(named_parts(name.path, name.split, root, reading, name.flag))
        except UsageError as error:
            found.append([])
            errors.append(error)
    sides = set()
    for parts in found:
        for part in parts:
            if isinstance(part, AlignedFiles):
                sides |= {part.source, part.target}
    kept: list[list[Part]] = [[] for _ in readings]
    for own, reading, parts in zip(kept, readings, found, strict=True):
        for part in parts:
            if isinstance(part, PairFile) and part.path in sides:  # It is one side for another pair of languages.
                continue
            try:
                if _first_pairs(part, reading):
                    own.append(part)
            except UsageError as error:
                errors.append(error)
    if not any(kept):
        if errors:
            raise errors[0]
        raise UsageError(f"--{name.flag}: {name.path} has no pairs in these languages.")
    return kept


def _gather(
    settings: CorpusSettings, mix: MixSettings, wanted: tuple[str, ...], root: Root, found: dict[_Name, list[Part]]
) -> Inputs:
    def under(flag: str) -> list[tuple[_Name, list[Part]]]:
        return [(name, parts) for name, parts in found.items() if name.flag == flag]

    named = {}
    for split in SPLITS:
        given = under(f"{split}_file")
        if given:
            named[split] = joined_parts([(name.path, parts) for name, parts in given])
    extras = {mix.extra_sets[name.place][0]: parts for name, parts in under("extra_validation")}
    taken = [part for _, parts in under("synthetic_file") for part in parts]
    for extra, parts in under("extra_validation"):
        if not split_of(Path(extra.path).name):
            taken += parts
    splits = complete_parts(settings, wanted, root, named, taken)

    if mix.train_weights and settings.train_file:
        sections = [Section(name.path, name.place, parts) for name, parts in under("train_file")]
    else:
        name = ", ".join(settings.train_file or [settings.dataset_name or ""])
        sections = [Section(name, 0, splits["train"])] if "train" in splits else []
    # The synthetic files' weights follow the real ones. A data set's own training set counts as one file.
    real_files = len(settings.train_file or ()) or int(bool(settings.dataset_name))
    for synthetic, parts in under("synthetic_file"):
        sections.append(Section(synthetic.path, real_files + synthetic.place, parts, is_synthetic=True))
    for one, other in combinations(sections, 2):
        if shared := [part for part in one.parts if part in other.parts]:
            raise UsageError(f"{one.name} and {other.name} both name {shared[0]}. Name each corpus once.")
    drawn_by = drawing_side(settings.languages, mix.directions)
    return Inputs(settings, splits, sections, extras, drawn_by, has_directions=bool(mix.directions))


def _require_known_languages(inputs: list[Inputs]) -> None:
    """Refuse a part that gives two pairs of languages the same text, as train.src with train.tgt would."""
    for one, other in combinations(inputs, 2):
        for part in one.all_parts():
            if part not in other.all_parts():
                continue
            if _first_pairs(part, one.settings) == _first_pairs(part, other.settings):
                first, second = ("-".join(each.settings.languages) for each in (one, other))
                raise UsageError(
                    f"{part} would be read both as {first} and as {second}. End each file's name with its language."
                )


def _first_pairs(part: Part, settings: CorpusSettings) -> list[Pair]:
    """Return a part's first few pairs. Any doubt about the part is raised later, when it is read in full."""
    wanted = Columns(settings.languages, is_begun=True)
    return list(islice(part.pairs(wanted), _TELLING_PAIRS))
