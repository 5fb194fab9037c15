"""Mixing's gains and costs: `python -m benchmarks.translation.mixing [adapting directions back_translation cost]`."""

import shutil
import sys
from functools import partial

from sacremoses import MosesTokenizer

import hf_clr
from benchmarks.records import WORK, Record, corpus, print_table
from benchmarks.translation.mixing_cost import cost
from hf_clr.data.lines import read_lines

TRIALS = Record("mixing")
FOLDER = WORK / "mixing"
# Nothing is tested: every figure is from validation data.
COMMON = {"max_tokens": 1024, "label_smoothing_factor": 0.1, "adam_beta2": 0.98, "rise_fraction": 0.15}
COMMON |= {"max_predict_samples": 1, "disable_tqdm": True, "save_strategy": "no", "eval_steps": 10**6}
SCRATCH = COMMON | {"optim": "muon", "initialization": "scaled", "learning_rate": 5e-3, "weight_decay": 0.2}
SCRATCH |= {"architecture": "tiny", "vocab_size": 5000, "no_repeat_ngram_size": 4}
FINE_TUNING = COMMON | {"optim": "adamw_torch_fused", "learning_rate": 2e-3, "weight_decay": 0.0}
DE_EN, EN_DE = ({"source_lang": source, "target_lang": target} for source, target in (("de", "en"), ("en", "de")))
ONE_WAY_UPDATES = 600
DIRECTIONS = SCRATCH | {"dropout": 0.1}
REAL_PAIRS = 5000
# The talks' weight beside 1 for the captions, and the updates.
ADAPTATIONS = ((0, 150), (0.2, 150), (0.3, 150), (0.33, 200))
# Dropout and updates.
BASELINES = ((0.2, 1000), (0.3, 2000))
BACKWARD = (0.2, 1000)
# The real pairs' weight beside 1 for the synthetic ones, dropout and updates.
BACK_TRANSLATED = ((0.33, 0.1, 2000),)


def train(name, **settings):
    results = hf_clr.train(output_dir=FOLDER / name, **settings)
    kept = (key for key in results if key in ("updates", "epoch") or (key.endswith("nll") and "best" not in key))
    return {key: round(results[key], 4) for key in kept}


def validation_bleu(model, **direction):
    return round(hf_clr.evaluate(model, dataset_name=corpus("multi30k"), split="validation", **direction)["bleu"], 2)


def captions_as_talks():
    """The talks come lower-cased, tokenised and escaped. `moses_tokenize` would tokenise them a second time."""
    folder = FOLDER / "captions"
    for language in () if folder.exists() else ("de", "en"):
        tokenize = partial(MosesTokenizer(language).tokenize, return_str=True)
        for name in (f"train.{language}", f"valid.{language}"):
            write_lines(folder / name, (tokenize(line).lower() for line in read_lines(corpus("multi30k") / name)))
    return folder


def adapting():
    def adapt(weight, updates):
        talks, captions = corpus("iwslt14-partial"), captions_as_talks()
        train("talks", **SCRATCH, **DE_EN, dataset_name=talks, num_train_epochs=1, max_eval_samples=1014)
        mix = {"train_file": [captions / "train", talks / "train"], "train_weights": [1, weight]} if weight else {}
        settings = {"model_name_or_path": FOLDER / "talks", "dataset_name": captions, "max_steps": updates}
        settings |= {"extra_validation": f"talks={talks / 'valid'}", "max_eval_samples": 1014, "test_size": 0}
        return train(f"adapted-{weight}-{updates}", **FINE_TUNING, **settings, **mix)

    trials = [
        TRIALS.once(partial(adapt, weight, updates), figure="adapting", talks_weight=weight, updates=updates)
        for weight, updates in ADAPTATIONS
    ]
    rows = [["Before", "", trials[0]["before_eval_nll"], "", trials[0]["before_eval_talks_nll"], ""]]
    for trial in trials:
        gain, loss = (
            (trial[name] - trial[f"before_{name}"]) / (trials[0][name] - trials[0][f"before_{name}"])
            for name in ("eval_nll", "eval_talks_nll")
        )
        share = trial["talks_weight"] / (1 + trial["talks_weight"])
        rows += [
            [f"{share:.0%}", trial["updates"], trial["eval_nll"], f"{gain:.0%}", trial["eval_talks_nll"], f"{loss:.0%}"]
        ]
    print_table(["Talks' share", "Updates", "Captions' NLL", "Gain kept", "Talks' NLL", "Loss suffered"], rows)


def one_way(source, target):
    def measure():
        settings = {"source_lang": source, "target_lang": target, "max_steps": ONE_WAY_UPDATES}
        results = train(f"{source}-{target}", **DIRECTIONS, **settings, dataset_name=corpus("multi30k"))
        return results | {"bleu": validation_bleu(FOLDER / f"{source}-{target}")}

    return TRIALS.once(measure, figure="directions", model=f"{source}-{target}", updates=ONE_WAY_UPDATES)


def two_way():
    settings = {"language_pairs": ["de:en", "en:de"], "max_steps": 2 * ONE_WAY_UPDATES}
    return train("two-way", **DIRECTIONS, **settings, dataset_name=corpus("multi30k"))


def two_way_scores(**decoding):
    """Each direction's BLEU, and the number of lines that the export translates alike."""
    results, run = two_way(), FOLDER / "two-way"
    export = hf_clr.export(run, FOLDER / "two-way-export")
    for source, target in (("de", "en"), ("en", "de")):
        sources, references = (corpus("multi30k") / f"valid.{language}" for language in (source, target))
        own, exported = (
            hf_clr.translate(model, read_lines(sources), target_lang=target, split_sentences="never", **decoding)
            for model in (run, export)
        )
        translations = write_lines(FOLDER / f"two-way.{target}", own)
        bleu = hf_clr.evaluate(translations=translations, references=references, target_lang=target)["bleu"]
        results[f"{source}-{target}_bleu"] = round(bleu, 2)
        results[f"{source}-{target}_same"] = [sum(map(str.__eq__, own, exported)), len(own)]
    return results


def directions():
    apart = [one_way("de", "en"), one_way("en", "de")]
    beam, greedy = (
        TRIALS.once(partial(two_way_scores, **decoding), figure="directions", model=name, updates=2 * ONE_WAY_UPDATES)
        for name, decoding in (("two-way", {}), ("two-way, greedy", {"num_beams": 1}))
    )
    rows = []
    for one in apart:
        alike = ("{:,} of {:,}".format(*trial[f"{one['model']}_same"]) for trial in (greedy, beam))
        rows.append([one["model"], one["bleu"], beam[f"{one['model']}_bleu"], *alike])
    print_table(["Direction", "One-way BLEU", "Two-way BLEU", "Export alike, greedy", "With 4 beams"], rows)


def write_lines(path, lines):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(f"{line}\n" for line in lines), encoding="utf-8")
    return path


def on_few_pairs(name, dropout, updates, **settings):
    """The first 5,000 pairs of Multi30k, with a vocabulary and a depth to suit them."""
    for language in ("de", "en"):
        write_lines(FOLDER / f"real.{language}", [*read_lines(corpus("multi30k") / f"train.{language}")][:REAL_PAIRS])
    settings |= {"dataset_name": corpus("multi30k"), "train_file": FOLDER / "real", "vocab_size": 2000}
    settings |= {"config_overrides": "encoder_layers=2,decoder_layers=2", "initialization": "lexical"}
    return train(name, **SCRATCH | settings, dropout=dropout, max_steps=updates)


def back_translate():
    """The other 24,000 English sentences. Their German is never read."""
    if not (FOLDER / "synthetic.de").exists():
        on_few_pairs("backward", *BACKWARD, **EN_DE)
        english = [*read_lines(corpus("multi30k") / "train.en")][REAL_PAIRS:]
        export = hf_clr.export(FOLDER / "backward", FOLDER / "backward-export")
        write_lines(FOLDER / "synthetic.en", english)
        write_lines(FOLDER / "synthetic.de", hf_clr.translate(export, english, split_sentences="never"))
        shutil.rmtree(export)
    return FOLDER / "synthetic"


def few_pairs_trial(weight, dropout, updates):
    def measure():
        name = f"few-{weight}-{dropout}-{updates}"
        mix = {"synthetic_file": back_translate(), "train_weights": [weight, 1]} if weight else {}
        return on_few_pairs(name, dropout, updates, **DE_EN, **mix) | {"bleu": validation_bleu(FOLDER / name)}

    return TRIALS.once(measure, figure="back_translation", real_weight=weight, dropout=dropout, updates=updates)


def back_translation():
    trials = [few_pairs_trial(None, *each) for each in BASELINES] + [few_pairs_trial(*each) for each in BACK_TRANSLATED]
    print_table(
        ["Synthetic share", "Dropout", "Updates", "NLL", "BLEU"],
        [
            [f"{1 / (1 + weight) if weight else 0:.0%}", *map(trial.get, ("dropout", "updates", "eval_nll", "bleu"))]
            for trial in trials
            for weight in [trial["real_weight"]]
        ],
    )


if __name__ == "__main__":
    figures = {figure.__name__: figure for figure in (adapting, directions, back_translation, cost)}
    for name in sys.argv[1:] or figures:
        figures[name]()
