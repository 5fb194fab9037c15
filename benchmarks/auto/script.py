"""A script with only `auto_recipe=True` against the command: `python -m benchmarks.auto.script`."""

from transformers import AutoTokenizer, MarianConfig, MarianMTModel

import hf_clr
from benchmarks.auto.corpora import CORPORA
from benchmarks.records import WORK, Record, corpus, rounded
from hf_clr.data.lines import read_lines
from hf_clr.models.shapes import marian_shape

PAIRS, VALIDATION, LENGTH = 3000, 500, {"num_train_epochs": 4, "disable_tqdm": True}


def measure():
    """The script's Marian has the command's shape and vocabulary, and otherwise its config's defaults."""
    limits = {"max_train_samples": PAIRS, "max_eval_samples": VALIDATION, "max_predict_samples": 1, "num_beams": 1}
    command = hf_clr.train(**CORPORA["multi30k"](), **limits, **LENGTH, output_dir=WORK / "script" / "command")
    tokenizer = AutoTokenizer.from_pretrained(command["output_dir"])

    def rows(split, count):
        sides = ([*read_lines(corpus("multi30k-tokenised") / f"{split}.{side}")][:count] for side in ("en", "de"))
        return [tokenizer(source, text_target=target) for source, target in zip(*sides, strict=True)]

    tokens = dict.fromkeys(("pad_token_id", "decoder_start_token_id"), tokenizer.pad_token_id)
    model = MarianMTModel(MarianConfig(vocab_size=len(tokenizer), **marian_shape("tiny", {}), **tokens))
    args = hf_clr.CLRSeq2SeqTrainingArguments(WORK / "script" / "own", auto_recipe=True, **LENGTH)
    trainer = hf_clr.CLRSeq2SeqTrainer(model, args, None, rows("train", PAIRS), rows("valid", VALIDATION), tokenizer)
    trainer.train()
    return {"command_nll": rounded(command["eval_nll"]), "script_nll": rounded(trainer.evaluate()["eval_nll"])}


if __name__ == "__main__":
    print(Record("auto_script").once(measure, pairs=PAIRS))
