"""Small models, data and launchers that the tests share."""

import json
import os
import random
import socket
import subprocess
import sys
from pathlib import Path

import torch
from transformers import MarianConfig, MarianMTModel, TrainerCallback

from hf_clr import CLRSeq2SeqTrainer, CLRSeq2SeqTrainingArguments
from hf_clr.corpora.corpus import load_corpus
from hf_clr.corpora.settings import CorpusSettings
from hf_clr.decoding.hypotheses import Hypothesis
from hf_clr.decoding.text.casing import Truecaser
from hf_clr.decoding.text.glossary import Glossary
from hf_clr.decoding.text.line_layout import LineTranslator
from hf_clr.decoding.text.sentences import Splitter
from hf_clr.decoding.text.stand_ins import Alphabet
from hf_clr.tasks.translation.synthetic import sentence

ROOT = Path(__file__).parents[1]
VOCAB, PAD = 24, 23
QUIET = {"use_cpu": True, "save_strategy": "no", "disable_tqdm": True}
SHAPE = "encoder_layers=1,decoder_layers=1,d_model=32,encoder_ffn_dim=32,decoder_ffn_dim=32"
# Settings of `hf-clr train` for a model that takes a few milliseconds an update.
TINY = {
    "source_lang": "de",
    "target_lang": "en",
    "config_overrides": SHAPE,
    "vocab_size": 120,
    "max_tokens": 256,
    "num_beams": 1,
}


def marian(dropout=0.0, seed=0, **changes):
    torch.manual_seed(seed)
    sizes = {"layers": 1, "ffn_dim": 24, "attention_heads": 2}
    settings = {f"{half}_{name}": size for half in ("encoder", "decoder") for name, size in sizes.items()}
    settings |= {"pad_token_id": PAD, "decoder_start_token_id": PAD, "eos_token_id": 0, "forced_eos_token_id": 0}
    settings |= {"max_position_embeddings": 64, "scale_embedding": True, "init_std": 0.1, **changes}
    return MarianMTModel(MarianConfig(vocab_size=VOCAB, d_model=16, dropout=dropout, **settings))


def rows(count=21, seed=0):
    """Pairs of unequal lengths, whose target is the start of the source."""
    generator = random.Random(seed)
    sources = [[generator.randrange(2, PAD) for _ in range(generator.randint(1, 9))] for _ in range(count)]
    return [{"input_ids": [*ids, 0], "labels": [*ids[: generator.randint(1, 9)], 0]} for ids in sources]


def collate(batch):
    def pad(name, filler):
        return torch.nn.utils.rnn.pad_sequence([torch.tensor(row[name]) for row in batch], True, filler)

    ids = pad("input_ids", PAD)
    return {"input_ids": ids, "attention_mask": (ids != PAD).long(), "labels": pad("labels", -100)}


def trainer(folder, model=None, data=None, extras=None, kind=CLRSeq2SeqTrainer, **arguments):
    args = CLRSeq2SeqTrainingArguments(str(folder), **QUIET | arguments)
    extras = {"train_dataset": rows() if data is None else data, "eval_dataset": rows(seed=1), **(extras or {})}
    return kind(None if "model_init" in extras else model or marian(), args, collate, **extras)


def weights(model):
    return torch.cat([weight.detach().flatten() for weight in model.parameters()])


def logged(trainer, name):
    return [entry[name] for entry in trainer.state.log_history if name in entry]


class AppliedRates(TrainerCallback):
    """The rate that the optimizer really has at each update."""

    def on_train_begin(self, *args, **kwargs):
        self.rates = []

    def on_pre_optimizer_step(self, args, state, control, optimizer=None, **kwargs):
        self.rates.append(optimizer.param_groups[0]["lr"])


class At(TrainerCallback):
    """Calls `action(model)` at the end of one update."""

    def __init__(self, step, action):
        self.step, self.action = step, action

    def on_step_end(self, args, state, control, model=None, **kwargs):
        if state.global_step == self.step:
            self.action(model)


def text_pairs(count, seed=0):
    generator, pairs = random.Random(seed), {}
    while len(pairs) < count:
        pairs.setdefault(*sentence(generator))
    return list(pairs.items())


def write_corpus(folder, sizes=(("train", 240), ("valid", 12), ("test", 12))):
    folder.mkdir(parents=True, exist_ok=True)
    pairs = iter(text_pairs(sum(size for _, size in sizes)))
    for split, size in sizes:
        write_pairs(folder, split, [next(pairs) for _ in range(size)])
    return folder


def open_corpus(name, source="de", target="en", **settings):
    return load_corpus(CorpusSettings(name and str(name), source_lang=source, target_lang=target, **settings))


def read_corpus(*where, **settings):
    corpus = open_corpus(*where, **{"validation_size": 0, "test_size": 0, **settings})
    return {split: list(zip(*corpus.raw(split), strict=True)) for split in corpus.rows}


def write_pairs(folder, split, pairs, languages=("de", "en")):
    for language, lines in zip(languages, zip(*pairs, strict=True), strict=True):
        (folder / f"{split}.{language}").write_text("\n".join(lines) + "\n")


def write_table(path, pairs, header=("de", "en")):
    path.write_text("".join("\t".join(row) + "\n" for row in [header, *pairs]))
    return path


def quick_settings(corpus, output_dir, **changes):
    settings = {"dataset_name": corpus, "output_dir": output_dir, "source_lang": "de", "target_lang": "en"}
    settings |= {"architecture": "tiny", "vocab_size": 200, "max_tokens": 256, "max_steps": 3, "learning_rate": 3e-3}
    return {name: value for name, value in (settings | changes).items() if value is not None}


def as_flags(settings):
    return [f"--{name}={value}" for name, value in settings.items()]


def on_record(name):
    return [json.loads(line) for line in (ROOT / "benchmarks/results" / f"{name}.jsonl").read_text().splitlines()]


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def on_two_processes(*words, config="two-cpus"):
    file = ROOT / "recipes" / "accelerate" / f"{config}.yaml"
    launcher = [sys.executable, "-m", "accelerate.commands.launch", f"--config_file={file}", "--num_processes=2"]
    return [*launcher, f"--main_process_port={free_port()}", *map(str, words)]


def run(command, **options):
    options = {"capture_output": True, "text": True, "timeout": 400, **options}
    options["env"] = {**os.environ, **options.get("env", {})}
    done = subprocess.run([*map(str, command)], **options)
    assert done.returncode == 0, done.stderr[-4000:]
    return done


def line_translator(language="de", mode="always", glossary=(), reads_markup=False, target_language=""):
    """For a model whose vocabulary is Latin-1 and Chinese punctuation."""
    alphabet = Alphabet(lambda character: ord(character) < 256 or character in "。！")
    truecase = Truecaser(
        lambda word: [99] * (word not in ("Hund", "Straße", "NASA") and 1 + word.isupper()), alphabet.reads, language
    )
    split = Splitter(language, mode, lambda text: len(text) > 40)
    return LineTranslator(split, alphabet, truecase, Glossary(dict(glossary).items()), reads_markup, target_language)


def through(model, line, *arguments, **options):
    """A line's translation by a function of one sentence. The other arguments are those of `line_translator`."""
    lines = line_translator(*arguments, **options)
    return lines([line], lambda texts, _: [[Hypothesis(model(text))] for text in texts], False)[0][0].text
