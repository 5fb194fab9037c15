"""The pairs that every contender of the speed benchmark trains on, once through."""

import json
from bisect import bisect_right
from typing import NamedTuple

from benchmarks.records import WORK


class Workload(NamedTuple):
    corpus: str
    pieces: int
    max_tokens: int
    updates: int


WORKLOADS = {
    "tiny": Workload("multi30k", 5000, 2048, 50),
    "small": Workload("iwslt14-partial", 8000, 1024, 50),
    "base": Workload("iwslt14-partial", 32000, 4096, 2),
}


def prepare(shape):
    """A folder with as many random pairs as fill the workload's updates, as ids and, for Eole, as text."""
    folder = WORK / f"speed-{shape}"
    if (folder / "workload.json").exists():
        return folder

    from benchmarks.translation.data import pairs, tokenised, vocabulary
    from hf_clr import TokenBatchSampler
    from hf_clr.models.shapes import ARCHITECTURES
    from hf_clr.trainer.token_batches import measure_lengths

    workload = WORKLOADS[shape]
    text = pairs(workload.corpus)
    tokenizer = vocabulary(text, workload.pieces)
    shuffled = tokenised(text, tokenizer)[0].shuffle(seed=0, keep_in_memory=True).select(range(10_000))
    lengths = measure_lengths(shuffled)
    batches = lambda count: len(TokenBatchSampler(lengths[:count], workload.max_tokens))  # noqa: E731
    chosen = shuffled.select(range(bisect_right(range(len(lengths)), workload.updates, key=batches) - 1))

    chosen.save_to_disk(folder / "pairs")
    tokenizer.save_pretrained(folder / "tokenizer")
    write_for_eole(folder, len(tokenizer), {"": chosen})
    description = {**workload._asdict(), **ARCHITECTURES[shape]._asdict(), "shape": shape}
    (folder / "workload.json").write_text(json.dumps(description))
    return folder


def write_for_eole(folder, pieces, sets):
    """Each set's ids as text, under its prefix. Eole adds its own ends of sentences."""
    folder.mkdir(parents=True, exist_ok=True)
    for prefix, rows in sets.items():
        for side, column in (("src", "input_ids"), ("tgt", "labels")):
            (folder / f"{prefix}{side}").write_text(
                "".join(" ".join(map(str, ids[:-1])) + "\n" for ids in rows[column])
            )
    (folder / "vocab").write_text("".join(f"{index}\t1\n" for index in range(2, pieces - 1)))
