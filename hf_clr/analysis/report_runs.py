"""A folder of runs as rows: what differs between them, which compare, and how each did."""

import math
import os
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean, stdev
from typing import Any

from ..config.values import declarations
from ..data.cache import fingerprint
from ..data.lines import read_lines
from ..errors import UsageError, first_line, unknown_name
from ..runs.folder import RunFolder
from ..storage.files import read_json
from ..storage.manifest import REFERENCES_FILE, RESULTS_FILE, STATE_FILE, TRANSLATIONS_FILE, WORKING_FOLDERS
from ..tasks.table import task_part

_SEEDS = ("seed", "data_seed")

# Beside the corpus's content, these decide the text that a run is validated and tested on.
_DATA_SETTINGS = (
    *("corpus", "source_lang", "target_lang", "source_column", "target_column", "text_column", "standard_split"),
    *("validation_size", "test_size", "split_seed", "max_eval_samples", "max_predict_samples"),
    *("max_words", "max_length_ratio", "moses_tokenize", "lowercase", "language_pairs"),
)


@dataclass(frozen=True)
class RunRecord:
    name: str
    folder: Path
    status: str
    settings: dict[str, Any]
    results: dict[str, Any]
    history: list[dict[str, Any]]

    def score(self, name: str) -> float | None:
        value = self.results.get(name)
        return value if isinstance(value, int | float) and math.isfinite(value) else None


@dataclass(frozen=True)
class Group:
    """Runs that differ only in their seed."""

    label: str
    runs: list[RunRecord]

    @property
    def settings(self) -> dict[str, Any]:
        return self.runs[0].settings

    def summary(self, name: str) -> tuple[float, float | None] | None:
        """The mean of a result and, with several seeds, its standard deviation."""
        scores = [score for run in self.runs if (score := run.score(name)) is not None]
        return (fmean(scores), stdev(scores) if len(scores) > 1 else None) if scores else None


def read_runs(root: Path) -> list[RunRecord]:
    """Every run under `root`, ours or a stock Trainer's."""
    if not root.is_dir():
        raise UsageError(f"There is no folder {root}.")
    records = []
    for place, has_checkpoints, files in _walk(root):
        if RunFolder(place).is_run or has_checkpoints or STATE_FILE in files:
            name = place.relative_to(root).as_posix()
            records.append(_read_run(root.resolve().name if name == "." else name, RunFolder(place)))
    if not records:
        raise UsageError(f"{root} holds no runs.")
    return records


def _walk(root: Path) -> Iterator[tuple[Path, bool, list[str]]]:
    """Yield each folder once, with whether it has checkpoints and its files.

    Links come last, so runs keep their names.
    """
    tops = [root]
    seen = set(root.resolve().parents)
    for top in tops:
        for place, folders, files in os.walk(top):
            if (real := Path(place).resolve()) in seen:
                folders.clear()
                continue
            seen.add(real)
            has_checkpoints = any(name.startswith("checkpoint-") for name in folders)
            skipped = ("checkpoint-", "_partial-", *WORKING_FOLDERS)
            folders[:] = sorted(name for name in folders if not name.startswith(skipped))
            tops += filter(Path.is_symlink, (Path(place, name) for name in folders))
            yield Path(place), has_checkpoints, files


def _read_run(name: str, run: RunFolder) -> RunRecord:
    try:
        results = run.results() if (run.path / RESULTS_FILE).is_file() else {}
        history = run.history()
    except (ValueError, KeyError, TypeError) as error:
        raise UsageError(f"The results or the log of {run.path} are damaged: {first_line(error)}.") from error
    if not run.is_run:
        return RunRecord(name, run.path, "stock Trainer", {}, results, history)
    declared = declarations(*task_part(run.record()["task"], "task").classes)
    shown = {"lr_scheduler_type", *run.record()["given"]}  # Of the many other defaults, only those that were moved.
    settings = {
        key: value
        for key, value in run.settings().items()
        if key in declared
        and declared[key].rules.role.affects_results
        and (key in shown or value != declared[key].default)
    }
    if results.get("num_processes", 1) > 1:  # It sets the size of an update, as a setting would.
        settings["num_processes"] = results["num_processes"]
    # The corpus is told apart by its content, and shown by its name.
    corpus = f"{Path(run.settings().get('dataset_name', 'files')).name}@{run.record()['corpus'][:6]}"
    status = next((fault for fault in ("collapsed", "useless") if results.get(fault)), run.status)
    return RunRecord(name, run.path, status, settings | {"corpus": corpus}, results, history)


def swept_settings(runs: list[RunRecord]) -> list[str]:
    ours = [run.settings for run in runs if run.settings]
    names = sorted({name for settings in ours for name in settings})
    return [name for name in names if len({repr(settings.get(name)) for settings in ours}) > 1]


def group_seeds(runs: list[RunRecord]) -> list[Group]:
    names = [name for name in swept_settings(runs) if name not in _SEEDS]
    groups = defaultdict(list)
    for run in runs:
        label = ", ".join(f"{name}={run.settings[name]}" for name in names if name in run.settings)
        groups[(label or "defaults") if run.settings else run.name].append(run)
    return [Group(label, members) for label, members in groups.items()]


@dataclass(frozen=True)
class ComparableRuns:
    """`basis` says what they share that other runs of the report do not."""

    basis: str
    runs: list[RunRecord]


def comparable_sets(runs: list[RunRecord]) -> list[ComparableRuns]:
    """The runs keep their order within a set. The sets are in no order of merit: the largest is first."""
    vocabularies = {run.name: _vocabulary(run) for run in runs}
    sets: dict[str, list[RunRecord]] = defaultdict(list)
    bases = {}
    for run in runs:
        # A run that has saved nothing yet goes with one that has the same data and was to learn as many pieces.
        peers = (vocabularies[other.name] for other in runs if _data(other) == _data(run))
        basis = _data(run) | {"vocabulary": vocabularies[run.name] or next(filter(None, peers), None)}
        key = fingerprint(basis)
        sets[key].append(run)
        bases[key] = basis | {"corpus": run.settings.get("corpus", "unknown, of a stock Trainer")}
    differing = [name for name in next(iter(bases.values())) if len({repr(each[name]) for each in bases.values()}) > 1]
    found = [
        ComparableRuns(", ".join(f"{name}={bases[key][name]}" for name in differing), members)
        for key, members in sets.items()
    ]
    return sorted(found, key=lambda each: (-len(each.runs), each.basis))


def _data(run: RunRecord) -> dict[str, Any]:
    values = {name: run.settings.get(name) for name in (*_DATA_SETTINGS, "vocab_size")}
    # The same content is the same corpus under any name, and a switch that is unset is off.
    values |= {name: bool(values[name]) for name in ("moses_tokenize", "lowercase")}
    return values | {"corpus": str(values["corpus"]).rpartition("@")[2]}


def _vocabulary(run: RunRecord) -> str | None:
    """Return the vocabulary's size and fingerprint, from the run or from any of its checkpoints."""
    for pattern in ("vocab.json", "tokenizer.json", "checkpoint-*/vocab.json", "checkpoint-*/tokenizer.json"):
        for path in run.folder.glob(pattern):
            try:
                stored = read_json(path)
                tokens = stored if path.name == "vocab.json" else stored["model"]["vocab"]
                return f"{len(tokens)}@{fingerprint(tokens)[:6]}"
            except (ValueError, KeyError, TypeError) as error:
                raise UsageError(f"{path} is damaged: {first_line(error)}.") from error
    return None


def scored_text(run: RunRecord) -> tuple[list[str], list[str]] | None:
    """The run's test translations and their references."""
    files = [run.folder / name for name in (TRANSLATIONS_FILE, REFERENCES_FILE)]
    if not all(file.is_file() for file in files):
        return None
    translations, references = (list(read_lines(file)) for file in files)
    if len(translations) != len(references):
        raise UsageError(f"{files[0]} has {len(translations)} lines, and its references have {len(references)}.")
    return translations, references


def find_baseline(runs: list[RunRecord], wanted: str) -> RunRecord:
    """`wanted` is a run's name or path, or else settings such as `max_tokens=512,seed=1` that only one run has."""
    found = [run for run in runs if run.name == wanted.rstrip("/") or run.folder.resolve() == Path(wanted).resolve()]
    if not found:
        settings = {part.strip() for part in wanted.split(",")}
        found = [run for run in runs if settings <= {f"{name}={value}" for name, value in run.settings.items()}]
        if len(found) > 1:
            raise UsageError(f"Several runs have {wanted}. Name one of: {', '.join(run.name for run in found)}.")
    if not found:
        raise unknown_name("baseline", wanted, [run.name for run in runs])
    if scored_text(found[0]) is None:
        raise UsageError(f"The baseline {found[0].name} has no test translations.")
    return found[0]


def _bleu_options(run: RunRecord) -> dict[str, str]:
    """Return the options in the run's BLEU signature, without sacreBLEU's version."""
    fields = (field.partition(":") for field in str(run.results.get("test_bleu_signature")).split("|"))
    return {name: value for name, _, value in fields if name != "version"}


def p_values(runs: list[RunRecord], baseline: RunRecord) -> dict[str, float]:
    """By run, for those that were scored as the baseline was, on its references."""
    from ..models.profile import TextProfile
    from ..scoring.metrics import Scorer

    texts = {run.name: text for run in runs if (text := scored_text(run))}
    translations, references = texts[baseline.name]
    rivals = [
        run.name
        for run in runs
        if run is not baseline
        and texts.get(run.name, (None, None))[1] == references
        and _bleu_options(run) == _bleu_options(baseline)
    ]
    if not rivals:
        return {}
    profile = TextProfile.load(baseline.folder)
    tokenizer = _bleu_options(baseline).get("tok")
    # A language's usual tokenizer may have changed since the run was scored.
    scorer = Scorer(profile.updated({"bleu_tokenize": tokenizer}) if tokenizer in ("13a", "zh", "char") else profile)
    systems = [translations, *(texts[name][0] for name in rivals)]
    first, *others = scorer.resampled("bleu", systems, [references])
    return {name: result.p_value(first) for name, result in zip(rivals, others, strict=True)}
