"""Paragraphs, memory and filtering: `python -m benchmarks.translation.real_text [latency] [MODEL]`.

MODEL is the folder of a German-to-English model, by default the Multi30k recipe's. Run nothing else beside `latency`.
"""

import random
import subprocess
import sys
import time
from functools import cache, partial
from itertools import cycle, islice
from pathlib import Path
from statistics import median

import sacrebleu

import hf_clr
from benchmarks.records import WORK, Record, corpus, hardware, print_table
from benchmarks.runs.quality import multi30k_test, trained
from hf_clr.data.lines import read_lines

TRIALS = Record("real_text")
KINDS = ("model", "export")
PARAGRAPH_SENTENCES, MISALIGNED_SHARE, LATENCY_LINES = 10, 0.1, 100
TRANSLATE = [sys.executable, "-m", "hf_clr", "translate"]
# A process's peak starts from its parent's size, so the parent must be a small one.
PEAK_KILOBYTES = (
    "import resource, subprocess, sys; subprocess.run(sys.argv[1:], check=True);"
    "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
)


@cache
def folder(given, kind):
    if kind == "export":
        return hf_clr.export(folder(given, "model"), WORK / "export-real-text")
    return Path(given) if given else trained("multi30k")


def paragraphs(model):
    """Every score is of whole paragraphs, so that the same n-grams count in each."""

    def joined(lines):
        return [" ".join(lines[at : at + PARAGRAPH_SENTENCES]) for at in range(0, len(lines), PARAGRAPH_SENTENCES)]

    (sources, references), translator = multi30k_test(), hf_clr.Translator.load(model)
    ways = {
        "one_by_one": joined(translator.translate_test_set(sources)),
        "split": translator(joined(sources)),
        "unsplit": translator.translate_test_set(joined(sources)),
    }
    return {way: round(sacrebleu.corpus_bleu(lines, [joined(references)]).score, 2) for way, lines in ways.items()}


def memory(model, lines):
    """Lines of three words, decoded greedily, to keep it short."""
    source = WORK / "short-lines.de"
    starts = (" ".join(sentence.split()[:3]) for sentence in cycle(multi30k_test()[0]))
    source.write_text("".join(f"{start}.\n" for start in islice(starts, lines)), encoding="utf-8")
    command = [*TRANSLATE, model, source, "--num_beams=1", "--output_file", source.with_suffix(".en")]
    done = subprocess.run([sys.executable, "-c", PEAK_KILOBYTES, *command], capture_output=True, check=True)
    assert sum(1 for _ in read_lines(source.with_suffix(".en"))) == lines
    return {"peak_megabytes": round(int(done.stdout) / 1024, 1)}


def filtering(model, split):
    sources, targets = ([*read_lines(corpus("multi30k") / f"{split}.{language}")] for language in ("de", "en"))
    rows, clean = random.Random(0).sample(range(len(sources)), round(MISALIGNED_SHARE * len(sources))), targets.copy()
    for row, other in zip(rows, [*rows[1:], rows[0]], strict=True):
        targets[row] = clean[other]
    losses = hf_clr.score(model, sources, targets)
    worst = sorted(range(len(losses)), key=losses.__getitem__)[-len(rows) :]
    return {"misaligned": len(rows), "among_the_worst": len({*worst} & {*rows})}


def latency(model):
    """Each line goes to a loaded `Translator` and then through the pipe, so that both meet the same machine."""
    translator, seconds = hf_clr.Translator.load(model), {"loaded": [], "pipe": []}
    with subprocess.Popen([*TRANSLATE, model], stdin=subprocess.PIPE, stdout=subprocess.PIPE, encoding="utf-8") as pipe:
        for line in multi30k_test()[0][: LATENCY_LINES + 1]:
            start = time.perf_counter()
            (expected,) = translator([line])
            middle = time.perf_counter()
            print(line, file=pipe.stdin, flush=True)
            answer = pipe.stdout.readline()
            seconds["pipe"].append(time.perf_counter() - middle)
            seconds["loaded"].append(middle - start)
            assert answer == f"{expected}\n"
    # The first line waits for the model to load.
    return {f"{way}_ms": round(1000 * median(times[1:]), 2) for way, times in seconds.items()}


def main(words):
    is_latency = words[:1] == ["latency"]
    given = next(iter(words[is_latency:]), None)
    WORK.mkdir(parents=True, exist_ok=True)

    def once(measure, kind, on=None, **key):
        name, work = Path(given).name if given else "multi30k", partial(measure, **key)
        return TRIALS.once(
            lambda: work(folder(given, kind)), part=measure.__name__, model=name, kind=kind, **key, **on or {}
        )

    if is_latency:
        trials = [once(latency, kind, {"hardware": hardware()}) for kind in KINDS]
        rows = [[t["kind"], t["loaded_ms"], t["pipe_ms"], f"{t['pipe_ms'] / t['loaded_ms']:.2f}"] for t in trials]
        print_table(["Median of a line", "Loaded `Translator`, ms", "Open pipe, ms", "Ratio"], rows)
        return
    trials = [once(paragraphs, kind) for kind in KINDS]
    rows = [[trial[key] for key in ("kind", "one_by_one", "split", "unsplit")] for trial in trials]
    print_table(["BLEU", "Sentence by sentence", "As paragraphs", "As paragraphs, unsplit"], rows)
    for split in ("test", "train"):
        trial = once(filtering, "model", split=split)
        print(
            "\nThe worst tenth of {split} holds {among_the_worst:,} of {misaligned:,} misaligned pairs.".format(**trial)
        )
    for lines in (1000, 100_000):
        print("\nPeak memory on {lines:,} lines: {peak_megabytes} MB".format(**once(memory, "export", lines=lines)))


if __name__ == "__main__":
    main(sys.argv[1:])
