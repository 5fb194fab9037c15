"""Runs with no settings, against published results: `python -m benchmarks.auto.published [MINUTES [WORK ...]]`.

Each has one core, and by default 60 minutes. With 0 minutes it has no budget either.
To repeat a work with another seed, name it as WORK@SEED.
"""

import random
import sys
import time

import sacrebleu
import torch

import hf_clr
from benchmarks.auto.corpora import CORPORA
from benchmarks.models.peaks import peak_bytes
from benchmarks.records import WORK, Record, print_table, rounded
from hf_clr.cli.process import flush_subnormals, tune_allocator
from hf_clr.data.lines import read_lines
from hf_clr.runs.folder import RunFolder
from hf_clr.scoring.faults import is_loop

# Each work's corpus, its sample, its metric and the published score. Wixárika took no part in fitting the rule.
WORKS = {
    "multi30k": ("multi30k", None, "bleu", 41.0),
    "chr-en": ("chr-en", None, "bleu", 15.8),
    "en-chr": ("en-chr", None, "bleu", 12.7),
    "ashaninka": ("ashaninka", None, "chrf", 19.5),
    "wixarika": ("wixarika", None, "chrf", 20.0),
    "iwslt-5000": ("iwslt", 5000, "bleu", 16.6),
    "multi30k-10000": ("multi30k", 10_000, "bleu", None),
    "multi30k-2000": ("multi30k", 2000, "bleu", None),
    "captions-2000": ("captions-2000", None, "bleu", None),
    "captions-2000-monolingual": ("captions-2000-monolingual", None, "bleu", None),
    "multi30k-500": ("multi30k", 500, "bleu", None),
}
VALIDATION_PAIRS = 2000
CHOSEN = (
    "architecture",
    "vocab_size",
    "max_tokens",
    "dropout",
    "subword_dropout",
    "consistency_weight",
    "weight_decay",
    "two_way_share",
    "joined_share",
    "swapped_share",
    "monolingual_share",
    "stand_in_share",
    "bf16",
    "metric_for_best_model",
)


def measure(work, minutes):
    plain_work, _, seed = work.partition("@")
    name, pairs, metric, _ = WORKS[plain_work]
    folder = WORK / "published" / f"{work}-{minutes:g}"
    given = CORPORA[name]() | {"train_sample_size": pairs, "max_minutes": minutes or None, "output_dir": folder}
    if seed:
        given["seed"] = int(seed)
    if metric == "chrf":
        given["metric_for_best_model"] = metric
    expected = None if minutes else hf_clr.train(**given, dry_run=True)["expected_minutes"]
    began, results = (time.process_time(), time.monotonic()), hf_clr.train(**given, disable_tqdm=True)
    share = (time.process_time() - began[0]) / (time.monotonic() - began[1])
    texts = [[*read_lines(folder / f"test_{kind}.txt")] for kind in ("translations", "references")]
    loops = sum(is_loop(text, [reference], None) for text, reference in zip(*texts, strict=True)) / len(texts[0])
    figures = {key: results[key] for key in ("updates", "epoch", "learning_rate", "eval_nll", "test_bleu", "test_chrf")}
    corpus = {key: given[key] for key in ("dataset_name", "train_file") if key in given}
    validation = hf_clr.evaluate(folder, **corpus, split="validation", max_eval_samples=VALIDATION_PAIRS)
    figures |= {"eval_bleu": validation["bleu"], "eval_chrf": validation["chrf"]}
    figures |= {key: results[key] for key in ("test_chance_bleu", "test_chance_chrf")}
    figures |= {"loops": loops, "expected_minutes": expected, "minutes_taken": results["train_runtime"] / 60}
    figures["share_of_core"] = share
    figures["peak_gb"] = peak_bytes() / 1e9  # That of the whole process, so give each work a command of its own.
    figures["length_ratio"] = sum(map(len, texts[0])) / sum(map(len, texts[1]))
    return {key: rounded(value) for key, value in figures.items()} | {
        key: RunFolder(folder).settings().get(key) for key in CHOSEN
    }


def random_words_chrf(name):
    """Return the test chrF of words drawn from the training targets, which use only the length of each source."""
    corpus = CORPORA[name]()

    def sides(split):
        (sources,) = corpus[f"{split}_file"]
        return [*read_lines(sources)], [*read_lines(sources.with_suffix(f".{corpus['target_lang']}"))]

    sources, targets = sides("train")
    length_ratio = sum(map(len, targets)) / sum(map(len, sources))
    words = " ".join(targets).split()
    generator = random.Random(0)

    def babble(source):
        text = ""
        while len(text) < length_ratio * len(source):
            text += f"{generator.choice(words)} "
        return text

    sources, references = sides("test")
    return sacrebleu.corpus_chrf([*map(babble, sources)], [references]).score


def main(minutes="60", *works):
    rows = []
    for work in works or WORKS:
        row = Record("published").once(
            lambda work=work: measure(work, float(minutes)), work=work, minutes=float(minutes)
        )
        name, _, metric, published = WORKS[work.partition("@")[0]]
        random_words = f"{random_words_chrf(name):.1f}" if metric == "chrf" else ""
        scores = [row[f"test_{metric}"], published or "", random_words]
        rows.append([work, metric, *scores, f"{row['loops']:.1%}", row["minutes_taken"]])
    print_table(["Work", "Metric", "Ours", "Published", "Random words", "Loops", "Minutes"], rows)


if __name__ == "__main__":
    torch.set_num_threads(1)
    tune_allocator()
    flush_subnormals()
    main(*sys.argv[1:])
