"""Which runs may be ranked together: a loss for each token compares only on one text, cut into the same tokens."""

from collections import defaultdict
from dataclasses import dataclass
from typing import Any

from ..corpora.cache import fingerprint
from ..errors import UsageError, first_line
from ..files import read_json
from .records import RunRecord

# Beside the corpus's content, these decide the text that a run is validated and tested on.
_DATA_SETTINGS = (
    *("corpus", "source_lang", "target_lang", "source_column", "target_column", "text_column", "standard_split"),
    *("validation_size", "test_size", "split_seed", "max_eval_samples", "max_predict_samples"),
    *("max_words", "max_length_ratio", "moses_tokenize", "lowercase", "language_pairs"),
)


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
    """Its size and a fingerprint of its tokens, from the run or from any of its checkpoints."""
    for pattern in ("vocab.json", "tokenizer.json", "checkpoint-*/vocab.json", "checkpoint-*/tokenizer.json"):
        for path in run.folder.glob(pattern):
            try:
                stored = read_json(path)
                tokens = stored if path.name == "vocab.json" else stored["model"]["vocab"]
                return f"{len(tokens)}@{fingerprint(tokens)[:6]}"
            except (ValueError, KeyError, TypeError) as error:
                raise UsageError(f"{path} is damaged: {first_line(error)}.") from error
    return None
