"""Translating against stock `generate`: `python -m benchmarks.translation.decoding`. Run nothing else meanwhile.

With no model named, it trains the Multi30k run and translates that corpus's test set.
"""

import argparse
import subprocess
import sys
import time
from functools import partial
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

import sacrebleu
import torch
import transformers

import hf_clr
from benchmarks.records import RECIPES, WORK, Record, corpus, hardware, print_table, rounded, spread
from hf_clr.cli.process import tune_allocator
from hf_clr.models.model_files import load_profile

TRIALS = Record("decoding")
BEAMS = 4
TITLES = {
    "generate": "Stock `generate`, batches of 32",
    "folder, first": "The model's folder, with its conversion",
    "folder": "**The model's folder**, once converted",
    "float32": "**Export**, float32",
    "int8": "**Export**, int8",
}


def trained_on_multi30k():
    """The run's folder. The command resumes an unfinished run, and leaves a finished one alone."""
    folder = WORK / "multi30k"
    command = [sys.executable, "-m", "hf_clr", "train", RECIPES / "multi30k-adamw.yaml"]
    subprocess.run([*command, "--dataset_name", corpus("multi30k"), "--output_dir", folder], check=True)
    return folder


def plain_generate(model, tokenizer, sources, **settings):
    """What a user of transformers alone would write: batches of 32, in the file's order."""
    translations = []
    for start in range(0, len(sources), 32):
        batch = tokenizer(sources[start : start + 32], return_tensors="pt", padding=True).to(model.device)
        translations += tokenizer.batch_decode(model.generate(**batch, **settings), skip_special_tokens=True)
    return translations


def contenders(model, languages, scratch):
    """Yield each one's name and its function from sources to translations, with its model already loaded."""
    network = transformers.AutoModelForSeq2SeqLM.from_pretrained(model)
    network.to("cuda" if torch.cuda.is_available() else "cpu")
    tokenizer = transformers.AutoTokenizer.from_pretrained(model)
    prefix = load_profile(model).in_use(languages).prefix

    def stock(sources):  # T5 stores no limit on length, and `generate` would stop at 20 tokens.
        return plain_generate(network, tokenizer, [prefix + line for line in sources], num_beams=BEAMS, max_length=512)

    yield "generate", stock
    translator = hf_clr.Translator.load(model, num_beams=BEAMS, **languages)
    yield "folder, first", partial(translator.translate_test_set, progress=False)
    yield "folder", partial(translator.translate_test_set, progress=False)
    for quantization in ("float32", "int8"):
        export = hf_clr.export(model, scratch / quantization, quantization=quantization, **languages)
        translator = hf_clr.Translator.load(export, num_beams=BEAMS)
        yield quantization, partial(translator.translate_test_set, progress=False)


def one_round(model, languages, sources, references):
    figures = {}
    expected = None
    with TemporaryDirectory() as scratch:
        for name, translate in contenders(model, languages, Path(scratch)):
            start = time.perf_counter()
            cpu_start = time.process_time()
            translations = translate(sources)
            seconds = {"seconds": time.perf_counter() - start, "cpu_seconds": time.process_time() - cpu_start}
            expected = expected or translations
            figures[name] = {key: rounded(value) for key, value in seconds.items()} | {
                "bleu": round(sacrebleu.corpus_bleu(translations, [references], force=True).score, 2),
                "as_stock": sum(ours == theirs for ours, theirs in zip(translations, expected, strict=True)),
            }
    return figures


def report(rounds, clock):
    rows = []
    for name, title in TITLES.items():
        seconds = [each[name][clock] for each in rounds]
        ratios = [each["generate"][clock] / each[name][clock] for each in rounds]
        first = rounds[0][name]
        rows.append(
            [title, spread(seconds, ".1f", median), spread(ratios, ".1f", median), first["bleu"], first["as_stock"]]
        )
    heading = "{model}, {lines:,} lines, threads: {threads}".format(**rounds[0])
    print_table([heading, clock.replace("cpu_", "CPU "), "Times as fast", "BLEU", "Lines as stock's"], rows)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", nargs="?", help="a run's folder or a Hub id")
    parser.add_argument("--sources", type=Path, help="by default, the run's test set")
    parser.add_argument("--references", type=Path)
    parser.add_argument("--source_lang")
    parser.add_argument("--target_lang")
    parser.add_argument("--lines", type=int, default=1000, help="how many of the first lines are translated")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--cpu_time", action="store_true", help="report CPU time, for one thread on a busy machine")
    flags = parser.parse_args()
    model = flags.model or str(trained_on_multi30k())
    files = [flags.sources or Path(model, "test_sources.txt"), flags.references or Path(model, "test_references.txt")]
    sources, references = (path.read_text().splitlines()[: flags.lines] for path in files)
    languages = {name: getattr(flags, name) for name in ("source_lang", "target_lang") if getattr(flags, name)}

    tune_allocator()  # As the command line does. Stock `generate` gains from it too.
    key = {"model": Path(model).name, "lines": len(sources), "threads": torch.get_num_threads(), "hardware": hardware()}
    measure = partial(one_round, model, languages, sources, references)
    rounds = [TRIALS.once(measure, **key, round=number) for number in range(flags.rounds)]
    report(rounds, "cpu_seconds" if flags.cpu_time else "seconds")


if __name__ == "__main__":
    main()
