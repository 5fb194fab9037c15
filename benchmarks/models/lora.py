"""LoRA on SmolLM2-135M, which is stored in bf16: `python -m benchmarks.models.lora [cost] [quality]`.

`cost` is one pass over the same chat pairs with the same adapters, by our trainer and by TRL's `SFTTrainer`. TRL keeps
its defaults, but for bf16 where the device lacks it, and is run again without its checkpointing and with rows grouped
by length. `quality` is a whole run of `hf_clr.train`, on the base as it is stored and on a float32 copy of it.
"""

import json
import shutil
import sys
import time
from functools import partial

import torch
import transformers

import hf_clr
from benchmarks.auto.corpora import CORPORA
from benchmarks.models.peaks import in_own_process, peak_bytes
from benchmarks.records import WORK, Record, hardware, has_native_bf16, print_table
from hf_clr.corpora.corpus import load_corpus
from hf_clr.corpora.settings import CorpusSettings
from hf_clr.models.adapters import add_lora
from hf_clr.models.pretrained import load_to_compute_in_float32, stored_type

RECORD = Record("lora")
MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
CONTENDERS = {"cost": ("ours", "trl", "trl-tuned"), "quality": ("bfloat16", "float32")}
RANK = 16
COST_PAIRS = 32
QUALITY_SIZES = {"train_sample_size": 64, "test_sample_size": 50}
COMMON = {"output_dir": WORK / "lora", "use_cpu": not torch.cuda.is_available(), "save_strategy": "no"}
COMMON |= {"disable_tqdm": True, "learning_rate": 5e-4, "num_train_epochs": 1, "report_to": "none"}


def chat_corpus(**sizes):
    data = CORPORA["chat"]()
    return load_corpus(CorpusSettings(**data | {"dataset_name": str(data["dataset_name"])}, **sizes))


def conversations(tokenizer):
    """Return each pair's ids, and how many of them are the prompt's."""
    for source, target in zip(*chat_corpus(train_sample_size=COST_PAIRS).raw("train"), strict=True):
        request = [{"role": "user", "content": f"Translate from English to German: {source}"}]
        prompt = tokenizer.apply_chat_template(request, add_generation_prompt=True)["input_ids"]
        yield prompt + tokenizer(target)["input_ids"] + [tokenizer.eos_token_id], len(prompt)


def our_trainer(tokenizer, rows):
    model = add_lora(load_to_compute_in_float32(MODEL, stored_type(MODEL), None), RANK)
    args = hf_clr.CLRTrainingArguments(auto_recipe=True, **COMMON)
    return hf_clr.CLRTrainer(model, args, train_dataset=rows, processing_class=tokenizer)


def trl_trainer(tokenizer, rows, is_tuned):
    from datasets import Dataset
    from peft import LoraConfig
    from trl import SFTConfig, SFTTrainer

    tuning = {"gradient_checkpointing": False, "train_sampling_strategy": "group_by_length"} if is_tuned else {}
    dtype = torch.bfloat16 if has_native_bf16() else torch.float32
    args = SFTConfig(bf16=has_native_bf16(), model_init_kwargs={"dtype": dtype}, **COMMON, **tuning)
    adapters = LoraConfig(task_type="CAUSAL_LM", r=RANK, lora_alpha=2 * RANK, target_modules="all-linear")
    data = Dataset.from_list(rows)
    return SFTTrainer(MODEL, args, train_dataset=data, processing_class=tokenizer, peft_config=adapters)


def cost(contender):
    tokenizer = transformers.AutoTokenizer.from_pretrained(MODEL)
    rows = [{"input_ids": ids, "labels": [-100] * prompt + ids[prompt:]} for ids, prompt in conversations(tokenizer)]
    if contender == "ours":
        trainer = our_trainer(tokenizer, rows)
    else:
        trainer = trl_trainer(tokenizer, rows, is_tuned=contender == "trl-tuned")
    clock = time.perf_counter if torch.cuda.is_available() else time.process_time
    began = clock()
    loss = trainer.train().training_loss
    return {
        "seconds": round(clock() - began, 1),
        "peak_gb": round(peak_bytes() / 1e9, 2),
        "pairs": len(rows),
        "tokens": sum(len(row["input_ids"]) for row in rows),
        "updates": trainer.state.global_step,
        "trained_weights": trainer.get_num_trainable_parameters(),
        "loss": round(loss, 3),
    }


def quality(contender):
    folder = WORK / "lora-quality"
    shutil.rmtree(folder, ignore_errors=True)
    transformers.AutoModelForCausalLM.from_pretrained(MODEL, dtype=contender).save_pretrained(folder / "base")
    transformers.AutoTokenizer.from_pretrained(MODEL).save_pretrained(folder / "base")
    results = hf_clr.train(
        model_name_or_path=folder / "base",
        output_dir=folder / "run",
        lora_rank=RANK,
        num_train_epochs=1,
        validation_size=0,
        generation_max_length=32,
        disable_tqdm=True,
        **small_files(folder),
    )
    saved_in = json.loads((folder / "run" / "config.json").read_text())["dtype"]
    shutil.rmtree(folder)
    scores = {name: round(results[name], 2) for name in ("before_test_chrf", "test_chrf")}
    return scores | QUALITY_SIZES | {"updates": results["updates"], "saved_in": saved_in}


def small_files(folder):
    corpus = chat_corpus(train_sample_size=QUALITY_SIZES["train_sample_size"])
    for split in ("train", "test"):
        for language, lines in zip(("en", "de"), corpus.raw(split), strict=True):
            size = QUALITY_SIZES[f"{split}_sample_size"]
            (folder / f"{split}.{language}").write_text("\n".join(lines[:: len(lines) // size][:size]) + "\n")
    return {"train_file": folder / "train", "test_file": folder / "test", "source_lang": "en", "target_lang": "de"}


def main(*parts):
    if parts[1:] and parts[1] in CONTENDERS[parts[0]]:
        return print(json.dumps({"cost": cost, "quality": quality}[parts[0]](parts[1])))
    for part in parts or CONTENDERS:
        key = {"part": part, "hardware": hardware()}
        measure = partial(in_own_process, __spec__.name, part)
        rows = [RECORD.once(partial(measure, name), contender=name, **key) for name in CONTENDERS[part]]
        figures = {"cost": ["seconds", "peak_gb"], "quality": ["before_test_chrf", "test_chrf", "saved_in"]}[part]
        print_table(["Contender", *figures], ([row[name] for name in ("contender", *figures)] for row in rows))


if __name__ == "__main__":
    main(*sys.argv[1:])
