"""Translating Multi30k, with exports too: `python -m benchmarks.translation.decoding`. Run nothing else meanwhile."""

import time
from functools import cache, partial
from statistics import median

import sacrebleu
import torch
import transformers

import hf_clr
from benchmarks.records import WORK, Record, hardware, print_table, spread
from benchmarks.runs.quality import multi30k_test, plain_generate, trained

TRIALS = Record("decoding")
ROUNDS = 3
TITLES = {
    "predict": "Stock `predict`, batches of 32",
    "generate": "Stock `generate`, batches of 32",
    "ours": "**hf_clr**",
    "float32": "CTranslate2, float32",
    "int8": "CTranslate2, int8",
}


@cache
def run_folder():
    return trained("multi30k")


def stock_predict(model, tokenizer, sources, references):
    args = transformers.Seq2SeqTrainingArguments(
        WORK / "predict", predict_with_generate=True, per_device_eval_batch_size=32, disable_tqdm=True
    )
    collator = transformers.DataCollatorForSeq2Seq(tokenizer, model)
    trainer = transformers.Seq2SeqTrainer(model, args, collator, processing_class=tokenizer)
    rows = [tokenizer(source, text_target=reference) for source, reference in zip(sources, references, strict=True)]
    ids = trainer.predict(rows).predictions
    ids[ids < 0] = tokenizer.pad_token_id
    return tokenizer.batch_decode(ids, skip_special_tokens=True)


def load(contender, beams):
    """A function from sources to translations, with its model already loaded."""
    if contender in ("predict", "generate"):
        model = transformers.AutoModelForSeq2SeqLM.from_pretrained(run_folder())
        model.to("cuda" if torch.cuda.is_available() else "cpu")
        tokenizer = transformers.AutoTokenizer.from_pretrained(run_folder())
        if contender == "predict":
            return partial(stock_predict, model, tokenizer, references=multi30k_test()[1])
        return partial(plain_generate, model, tokenizer, num_beams=beams)
    if contender == "ours":
        return hf_clr.Translator.load(run_folder(), num_beams=beams)
    export = hf_clr.export(run_folder(), WORK / f"export-{contender}", quantization=contender)
    return hf_clr.Translator.load(export, num_beams=beams)


def timed(contender):
    (sources, references), translate = multi30k_test(), load(contender, 4)
    start = time.perf_counter()
    translations = translate(sources)
    seconds = round(time.perf_counter() - start, 2)
    return {"seconds": seconds, "bleu": round(sacrebleu.corpus_bleu(translations, [references]).score, 2)}


def greedy_agreement():
    sources = multi30k_test()[0]
    pairs = zip(load("generate", 1)(sources), load("float32", 1)(sources), strict=True)
    return {"equal": sum(ours == theirs for ours, theirs in pairs), "of": len(sources)}


if __name__ == "__main__":
    for number in range(ROUNDS):
        for name in TITLES:
            TRIALS.once(partial(timed, name), contender=name, round=number, hardware=hardware())
    trials = {name: TRIALS.trials(contender=name, hardware=hardware()) for name in TITLES}
    seconds = {name: [trial["seconds"] for trial in trials[name]] for name in TITLES}
    rows = [
        [
            title,
            spread(seconds[name], ".1f", median),
            *(f"{median(seconds[stock]) / median(seconds[name]):.2f}x" for stock in ("predict", "generate")),
            f"{trials[name][0]['bleu']:.2f}",
        ]
        for name, title in TITLES.items()
    ]
    print_table(["Beam 4", "Seconds", "Against `predict`", "Against `generate`", "BLEU"], rows)
    agreement = TRIALS.once(greedy_agreement, contender="greedy agreement")
    print("\nGreedy translations of the float32 export that equal transformers': {equal} of {of}".format(**agreement))
