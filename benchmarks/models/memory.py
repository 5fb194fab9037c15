"""Memory in fine-tuning: `python -m benchmarks.models.memory [families] [counts] [large]`. All weights are random.

`families` sets the predicted peak beside the measured one, for two updates of models with a real width and vocabulary
but few layers. The measure is how far the process grew from before it had the model.
`counts` asks what whole models would be given on one card, and runs nothing. `large` writes a model of
Llama 3.2 3B's shape in bf16 (6.4 GB), and runs `hf-clr train` with LoRA and then `hf-clr translate` on it.
"""

import json
import random
import shutil
import sys
import time
from contextlib import redirect_stdout
from dataclasses import dataclass, field
from functools import partial
from unittest.mock import patch

import torch
import transformers
from safetensors.torch import save_file

import hf_clr
from benchmarks.models.peaks import held_bytes, in_own_process, peak_bytes
from benchmarks.records import WORK, Record, hardware, has_native_bf16, print_table
from hf_clr.auto.facts import Device
from hf_clr.auto.workload import EFFICIENT_BATCH
from hf_clr.models.adapters import wrap_in_lora
from hf_clr.models.fake_batches import Pass
from hf_clr.models.pretrained import outline
from hf_clr.tasks.translation import fitting
from hf_clr.trainer.counting import counted, pass_of
from hf_clr.trainer.measuring import measure_network

RECORD = Record("memory")
FOLDER = WORK / "memory"
COMMON = {"output_dir": FOLDER / "out", "use_cpu": not torch.cuda.is_available(), "save_strategy": "no"}
COMMON |= {"disable_tqdm": True, "learning_rate": 1e-4}


def bart(kind, width, inner, vocabulary, layers, **rest):
    half = {"layers": layers, "ffn_dim": inner, "attention_heads": width // 64, "layerdrop": 0.0}
    shape = {f"{side}_{name}": size for side in ("encoder", "decoder") for name, size in half.items()}
    return transformers.AutoConfig.for_model(kind, d_model=width, vocab_size=vocabulary, **shape, **rest)


def decoder(kind, width, inner, vocabulary, layers, heads, key_heads, **rest):
    shape = {"hidden_size": width, "intermediate_size": inner, "num_hidden_layers": layers}
    shape |= {"num_attention_heads": heads, "num_key_value_heads": key_heads, "tie_word_embeddings": True}
    return transformers.AutoConfig.for_model(kind, vocab_size=vocabulary, **shape | rest)


def madlad_3b(layers=32):
    shape = {"d_model": 1024, "d_ff": 8192, "d_kv": 128, "num_heads": 16, "feed_forward_proj": "gated-gelu"}
    return transformers.T5Config(vocab_size=256_000, num_layers=layers, decoder_start_token_id=0, **shape)


def llama_3b(layers=28):
    return decoder("llama", 3072, 8192, 128_256, layers, 24, 8, dtype="bfloat16")


def gemma_2_2b(layers=26):
    return decoder("gemma2", 2304, 9216, 256_000, layers, 8, 4, dtype="bfloat16")


@dataclass
class Case:
    config: transformers.PreTrainedConfig
    tokens: int
    rank: int | None = None
    settings: dict = field(default_factory=dict)


CHECKPOINTED = {"activation_checkpointing": True}
FAMILIES = {
    "opus-mt": Case(bart("marian", 512, 2048, 58_101, 3, activation_function="swish"), 2048),
    "NLLB": Case(bart("m2m_100", 1024, 4096, 256_206, 2), 256, settings={"gradient_accumulation_steps": 2}),
    "MADLAD": Case(madlad_3b(2), 512, rank=16),
    "Llama": Case(llama_3b(2), 512, rank=16),
    "Qwen 3": Case(decoder("qwen3", 1024, 3072, 151_936, 4, 16, 8), 512, settings=CHECKPOINTED),
    "Gemma 2": Case(gemma_2_2b(2), 512, rank=16, settings=CHECKPOINTED),
    # The allowance for the allocator's gaps was fitted to those above, and not to these.
    "mBART": Case(bart("mbart", 1024, 4096, 250_054, 2), 384, rank=16),
    "Llama, all 30 layers of SmolLM2": Case(decoder("llama", 576, 1536, 49_152, 30, 9, 3), 512, rank=16),
}
ROW_TOKENS = 64
# A model, and the gigabytes of its card.
COUNTS = {
    "Llama 3.1 8B": (
        decoder("llama", 4096, 14_336, 128_256, 32, 32, 8, tie_word_embeddings=False, dtype="bfloat16"),
        24,
    ),
    "MADLAD-3B": (madlad_3b(), 16),
}
TOKENIZER = "HuggingFaceTB/SmolLM2-135M-Instruct"
PAIRS = [("Good morning.", "Guten Morgen."), ("Thank you.", "Danke."), ("See you.", "Bis bald."), ("Yes.", "Ja.")]


def drawn(weight):
    """Return random values for a weight on the meta device. A short draw is repeated, which is far quicker."""
    if weight.ndim == 1:
        return torch.randn(weight.shape).to(weight.dtype)
    draw = (0.02 * torch.randn(1_000_003)).to(weight.dtype)
    values = torch.empty(weight.shape, dtype=weight.dtype)
    for part in values.view(-1).split(len(draw)):
        part.copy_(draw[: len(part)])
    return values


def family(name):
    case = FAMILIES[name]
    case.config.save_pretrained(FOLDER / "config")
    fit = fitting.Fit(str(FOLDER / "config"), case.rank, torch.bfloat16 if case.rank else torch.float32)
    settings = COMMON | case.settings | {"max_tokens": case.tokens, "max_steps": 2, "bf16": has_native_bf16()}
    args = hf_clr.CLRTrainingArguments(**settings)
    prompt = 0 if case.config.is_encoder_decoder else 2 * ROW_TOKENS // 3
    ids = [random.Random(row).choices(range(4, 49_000), k=ROW_TOKENS) for row in range(4 * case.tokens // ROW_TOKENS)]
    rows = [{"input_ids": each, "labels": [-100] * prompt + each[prompt:]} for each in ids]

    checkpoints = bool(args.activation_checkpointing)
    estimated = measure_network(fit.outline())
    network = counted(estimated, fit.outline(), args, pass_of(rows, args, True), [case.tokens], checkpoints)
    accumulates = args.gradient_accumulation_steps > 1
    figures = {
        "predicted_gb": network.tensors.peak(case.tokens, checkpoints, accumulates),
        "rough_estimate_gb": estimated.tensors.peak(case.tokens, checkpoints),
        "weights_gb": network.tensors.weights,
    }

    before = held_bytes()
    model = outline(fit.name, fit.dtype)
    for tensor in [*model.parameters(), *model.buffers()]:
        values = drawn(tensor)
        torch.utils.swap_tensors(tensor, torch.nn.Parameter(values) if tensor.requires_grad else values)
    hf_clr.CLRTrainer(wrap_in_lora(model, case.rank) if case.rank else model, args, train_dataset=rows).train()
    figures["measured_gb"] = peak_bytes() - before
    described = {"tokens": case.tokens, "lora_rank": case.rank, **case.settings}
    return described | {name: round(size / 1e9, 3) for name, size in figures.items()}


def count(name):
    config, gigabytes = COUNTS[name]
    config.save_pretrained(FOLDER / "config")
    card = Device(True, memory=gigabytes * 1e9, has_bf16=True)
    args = hf_clr.CLRTrainingArguments(**COMMON)
    began = time.process_time()
    with patch.object(fitting, "measure_device", return_value=card):
        fit = fitting.choose_fit(str(FOLDER / "config"), args, rank=None, is_automatic=True)
    seconds = time.process_time() - began
    model = fit.outline()
    network = counted(measure_network(model), model, args, Pass(128, is_mixed=True), [EFFICIENT_BATCH], True)
    return {
        "card_gb": gigabytes,
        "lora_rank": fit.rank,
        "frozen_in": str(fit.dtype),
        "tokens": EFFICIENT_BATCH,
        "peak_gb": round(network.tensors.peak(EFFICIENT_BATCH, checkpoints=True) / 1e9, 1),
        "with_headroom_gb": round(network.memory(card, EFFICIENT_BATCH, checkpoints=True) / 1e9, 1),
        "seconds_to_choose": round(seconds),
    }


def write_large_model(folder):
    """Write one shard at a time. The tokenizer is SmolLM2's, with made-up pieces for the rest of the rows."""
    tokenizer = transformers.AutoTokenizer.from_pretrained(TOKENIZER)
    config = llama_3b()
    config.update({"bos_token_id": None, "eos_token_id": tokenizer.eos_token_id})
    config.save_pretrained(folder)
    tokenizer.chat_template = None
    tokenizer.save_pretrained(folder)
    content = json.loads((folder / "tokenizer.json").read_text())
    content["model"]["vocab"] |= {f"Ġpiece{index}": index for index in range(len(tokenizer), config.vocab_size)}
    (folder / "tokenizer.json").write_text(json.dumps(content))

    weights = list(outline(str(folder), torch.bfloat16).named_parameters())
    places = {}
    for start in range(0, len(weights), 18):
        shard = {name: drawn(weight).bfloat16() for name, weight in weights[start : start + 18]}
        places |= dict.fromkeys(shard, f"model-{start:05}.safetensors")
        save_file(shard, folder / f"model-{start:05}.safetensors", {"format": "pt"})
    (folder / "model.safetensors.index.json").write_text(json.dumps({"metadata": {}, "weight_map": places}))


def command(*words):
    from hf_clr.cli import main as run

    with redirect_stdout(sys.stderr):
        run(list(words))
    return {"peak_gb": round(peak_bytes() / 1e9, 2), "cpu_seconds": round(time.process_time())}


def large(_):
    shutil.rmtree(FOLDER, ignore_errors=True)
    run = partial(in_own_process, __spec__.name, "command")
    try:
        write_large_model(FOLDER / "base")
        for name, pairs in (("train", PAIRS[:3]), ("test", PAIRS[3:])):
            for language, lines in zip(("en", "de"), zip(*pairs, strict=True), strict=True):
                (FOLDER / f"{name}.{language}").write_text("\n".join(lines) + "\n")
        flags = {"model_name_or_path": FOLDER / "base", "output_dir": FOLDER / "run", "validation_size": 0}
        flags |= {
            "train_file": FOLDER / "train",
            "test_file": FOLDER / "test",
            "source_lang": "en",
            "target_lang": "de",
        }
        flags |= {"max_steps": 2, "learning_rate": 1e-4, "auto_recipe": True, "generation_max_length": 4}
        training = run("train", *(f"--{name}={value}" for name, value in flags.items()))
        output = FOLDER / "translated.de"
        translating = run("translate", str(FOLDER / "run"), f"--input_file={FOLDER}/test.en", f"--output_file={output}")
        return {
            "train": training,
            "translate": translating,
            "lora_rank": json.loads((FOLDER / "run/checkpoint-2/adapter_config.json").read_text())["r"],
            "updates": json.loads((FOLDER / "run" / "all_results.json").read_text())["updates"],
            "saved_gb": round(sum(path.stat().st_size for path in FOLDER.glob("run/model*")) / 1e9, 2),
            "translation": output.read_text().strip(),
        }
    finally:
        shutil.rmtree(FOLDER)


PARTS = {
    "families": (FAMILIES, partial(in_own_process, __spec__.name, "family"), ["predicted_gb", "measured_gb"]),
    "counts": (COUNTS, count, ["card_gb", "lora_rank", "frozen_in", "peak_gb", "with_headroom_gb"]),
    "large": (["Llama 3.2 3B"], large, ["train", "translate", "saved_gb"]),
}


def main(*words):
    if words[:1] in (("family",), ("command",)):
        return print(json.dumps({"family": family, "command": command}[words[0]](*words[1:])))
    for part in words or PARTS:
        names, measure, figures = PARTS[part]
        rows = [RECORD.once(partial(measure, name), part=part, model=name, hardware=hardware()) for name in names]
        print_table(["Model", *figures], ([row[name] for name in ("model", *figures)] for row in rows))


if __name__ == "__main__":
    main(*sys.argv[1:])
