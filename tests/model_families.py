"""The conformance table: a tiny model of each family, with the real classes and the real files' oddities.

`tests/conformance/test_models.py` holds each row to each column, and `make generated` writes the manual's table of
models from them.
"""

import io
import json
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cache, partial
from pathlib import Path
from random import Random

import sentencepiece
import torch
import transformers
from safetensors.torch import load_file, save_file
from tokenizers import ByteLevelBPETokenizer
from transformers.models.nllb.tokenization_nllb import FAIRSEQ_LANGUAGE_CODES as NLLB_CODES

from hf_clr.tasks.translation.synthetic import sentence

COLUMNS = {
    "score": "Scores",
    "new_language": "New characters and language",
    "bf16": "bf16",
    "lora": "LoRA",
    "two_processes": "Two processes",
    "resume": "Resuming",
    "plain_loading": "Plain loading",
    "export": "Export",
}
GENERATOR = Random(0)
PAIRS = [*dict(sentence(GENERATOR) for _ in range(120)).items()]
INSTRUCTIONS = ["translate German to English: Translate from de en Cherokee user assistant model final [INST] [/INST]"]


@dataclass(frozen=True)
class Family:
    """One row.

    Attributes:
        write: Saves the model in a folder.
        told_by: How the model is told its languages, for the manual.
        encode: Turns a German and an English sentence into a batch, as the model's own card does.
        refusals: For each column that is refused, words of the message, and the reason for the manual.
    """

    write: Callable
    told_by: str
    encode: Callable
    refusals: dict = field(default_factory=dict)


@cache
def pieces(side=None, **options):
    """A SentencePiece model with the default normalisation, of one side or of both."""
    texts = [pair[side] for pair in PAIRS] if side is not None else [" ".join(pair) for pair in PAIRS] + INSTRUCTIONS
    model = io.BytesIO()
    options = {"vocab_size": 110, "hard_vocab_limit": False, "character_coverage": 1, "minloglevel": 2, **options}
    sentencepiece.SentencePieceTrainer.train(sentence_iterator=iter(texts), model_writer=model, **options)
    return model.getvalue()


def piece_names(model):
    processor = sentencepiece.SentencePieceProcessor(model_proto=model)
    return processor.id_to_piece([*range(3, len(processor))])


def write_vocabulary(path, tokens):
    path.write_text(json.dumps({token: index for index, token in enumerate(dict.fromkeys(tokens))}))
    return str(path)


def as_if_trained(kind, config):
    torch.manual_seed(0)
    model = kind(config)
    for name, weight in model.named_parameters():
        if "norm" in name:
            weight.data += 0.05 * torch.randn_like(weight)
    return model


BART_SHAPE = {"d_model": 16, "init_std": 0.2, "scale_embedding": True}
for half in ("encoder", "decoder"):
    BART_SHAPE |= {f"{half}_layers": 1, f"{half}_ffn_dim": 16, f"{half}_attention_heads": 2}


def opus_mt(folder, separate_vocabs=False):
    """Each side has pieces of its own. The decoder starts from a pad of zeros, which it must not write."""
    for name, side in (("source.spm", 0), ("target.spm", 1)):
        (folder / name).write_bytes(pieces(side))
    source, target = (piece_names(pieces(side)) for side in (0, 1))
    files = [str(folder / "source.spm"), str(folder / "target.spm")]
    if separate_vocabs:
        files.append(write_vocabulary(folder / "vocab.json", ["</s>", "<unk>", "<pad>", *source]))
        files.append(write_vocabulary(folder / "target_vocab.json", ["</s>", "<unk>", "<pad>", *target]))
    else:
        tokens = ["</s>", "<unk>", *source, *target, ">>eng<<", ">>fra<<", "<pad>"]
        files.append(write_vocabulary(folder / "vocab.json", tokens))
    tokenizer = transformers.MarianTokenizer(*files, separate_vocabs=separate_vocabs)
    pad = tokenizer.pad_token_id
    config = transformers.MarianConfig(
        vocab_size=len(tokenizer),
        decoder_vocab_size=len(target) + 3 if separate_vocabs else None,
        share_encoder_decoder_embeddings=not separate_vocabs,
        activation_function="swish",
        pad_token_id=pad,
        decoder_start_token_id=pad,
        **BART_SHAPE,
    )
    model = as_if_trained(transformers.MarianMTModel, config)
    model.get_decoder().embed_tokens.weight.data[pad] = 0
    model.final_logits_bias.normal_()[0, pad] = -30
    model.generation_config.bad_words_ids = [[pad]]
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)


def nllb(folder):
    (folder / "sentencepiece.bpe.model").write_bytes(pieces(model_type="bpe"))
    tokenizer = transformers.NllbTokenizer.from_pretrained(folder, extra_special_tokens=NLLB_CODES)
    config = transformers.M2M100Config(
        vocab_size=len(tokenizer) + 2, encoder_layerdrop=0.0, decoder_layerdrop=0.0, **BART_SHAPE
    )
    as_if_trained(transformers.M2M100ForConditionalGeneration, config).save_pretrained(folder)
    tokenizer.save_pretrained(folder)


def m2m100(folder):
    """Its codes are numbered after its vocabulary, and it drops layers as it trains."""
    (folder / "sentencepiece.bpe.model").write_bytes(pieces())
    vocabulary = write_vocabulary(folder / "vocab.json", ["<s>", "<pad>", "</s>", "<unk>", *piece_names(pieces())])
    tokenizer = transformers.M2M100Tokenizer(vocabulary, str(folder / "sentencepiece.bpe.model"))
    size = max(tokenizer.lang_token_to_id.values()) + 1 + tokenizer.num_madeup_words
    config = transformers.M2M100Config(vocab_size=size, **BART_SHAPE)
    as_if_trained(transformers.M2M100ForConditionalGeneration, config).save_pretrained(folder)
    tokenizer.save_pretrained(folder)


def mbart_50(folder):
    (folder / "sentencepiece.bpe.model").write_bytes(pieces())
    tokenizer = transformers.MBart50Tokenizer.from_pretrained(folder)
    config = transformers.MBartConfig(vocab_size=len(tokenizer), decoder_start_token_id=2, **BART_SHAPE)
    as_if_trained(transformers.MBartForConditionalGeneration, config).save_pretrained(folder)
    tokenizer.save_pretrained(folder)


def t5(folder, kind=transformers.T5ForConditionalGeneration, is_tied=True, tokenizer=None, **changes):
    """It has spare rows. After the first T5, each has an output layer of its own, which transformers calls tied."""
    if tokenizer is None:
        (folder / "spiece.model").write_bytes(pieces(pad_id=0, eos_id=1, unk_id=2, bos_id=-1))
        tokenizer = transformers.T5Tokenizer.from_pretrained(folder, extra_ids=4)
    settings = {"d_model": 16, "d_kv": 8, "d_ff": 16, "num_layers": 1, "num_heads": 2, "decoder_start_token_id": 0}
    if not is_tied:
        settings |= {"tie_word_embeddings": False, "feed_forward_proj": "gated-gelu"}
    model = as_if_trained(kind, kind.config_class(vocab_size=len(tokenizer) + 2, **settings, **changes))
    if not is_tied:
        model.lm_head.weight = torch.nn.Parameter(0.3 * torch.randn_like(model.lm_head.weight))
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)


T5_TASKS = {"task_specific_params": {"translation_de_to_en": {"prefix": "translate German to English: "}}}


def madlad(folder):
    """Its ids begin with <unk>, <s> and </s>, and its file has the embeddings only under the decoder's name."""
    (folder / "spiece.model").write_bytes(pieces(user_defined_symbols="<2de>,<2en>,<2fr>,<2translate>"))
    t5(
        folder,
        is_tied=False,
        tokenizer=transformers.T5Tokenizer.from_pretrained(folder, extra_ids=0, pad_token="<s>"),
        pad_token_id=1,
        eos_token_id=2,
    )
    weights = {name: weight.clone() for name, weight in load_file(folder / "model.safetensors").items()}
    weights["decoder.embed_tokens.weight"] = weights.pop("shared.weight")
    save_file(weights, folder / "model.safetensors", {"format": "pt"})


def byt5(folder):
    t5(folder, is_tied=False, tokenizer=transformers.ByT5Tokenizer())


DECODER_SHAPE = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "max_position_embeddings": 512}
DECODER_SHAPE |= {"num_attention_heads": 2, "num_key_value_heads": 1, "head_dim": 8, "initializer_range": 0.2}


def write_decoder(folder, tokenizer, template, kind, **changes):
    tokenizer.chat_template = template
    tokenizer.save_pretrained(folder)
    ids = {f"{role}_token_id": getattr(tokenizer, f"{role}_token_id") for role in ("bos", "eos", "pad")}
    settings = {"vocab_size": len(tokenizer), **DECODER_SHAPE, **ids, **changes}
    if kind is transformers.Gemma3ForConditionalGeneration:
        vision = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1}
        vision |= {"image_size": 8, "patch_size": 4, "vision_use_head": False}
        image = tokenizer.convert_tokens_to_ids("<image>")
        settings = {
            "text_config": settings,
            "vision_config": vision,
            "mm_tokens_per_image": 4,
            "image_token_index": image,
        }
    model = as_if_trained(kind, kind.config_class(**settings))
    model.generation_config.update(do_sample=True, temperature=0.7)
    model.save_pretrained(folder)


def byte_tokenizer(markers, **roles):
    backend = ByteLevelBPETokenizer()
    texts = [" ".join(pair) for pair in PAIRS] + 9 * INSTRUCTIONS
    backend.train_from_iterator(texts, 420, show_progress=False, special_tokens=markers)
    return transformers.PreTrainedTokenizerFast(tokenizer_object=backend._tokenizer, **roles)


def llama(folder):
    """It has no pad token. Its template puts a space before the answer, which its tokenizer joins to the first word."""
    (folder / "tokenizer.model").write_bytes(pieces(model_type="bpe", byte_fallback=True, vocab_size=420))
    template = (
        "{% for turn in messages %}{% if turn.role == 'user' %}<s>[INST] {{ turn.content }} [/INST]"
        "{% else %} {{ turn.content }}</s>{% endif %}{% endfor %}"
    )
    write_decoder(folder, transformers.LlamaTokenizer.from_pretrained(folder), template, transformers.LlamaForCausalLM)


def qwen_3(folder):
    """Its answer follows an empty block of reasoning, and it has more rows than tokens."""
    tokenizer = byte_tokenizer(
        ["<|endoftext|>", "<|im_start|>", "<|im_end|>"], eos_token="<|im_end|>", pad_token="<|endoftext|>"
    )
    tokenizer.add_tokens(["<think>", "</think>"])
    template = (
        "{% for turn in messages %}<|im_start|>{{ turn.role + '\n' }}"
        "{% if turn.role == 'assistant' %}{{ '<think>\n\n</think>\n\n' }}{% endif %}{{ turn.content + '<|im_end|>\n' }}"
        "{% endfor %}{% if add_generation_prompt %}{{ '<|im_start|>assistant\n' }}{% endif %}"
    )
    kind = transformers.Qwen3ForCausalLM
    write_decoder(folder, tokenizer, template, kind, vocab_size=len(tokenizer) + 6, tie_word_embeddings=True)


def mixtral(folder):
    """Its experts are stacked in memory and apart on disk. Its answer follows a channel's header, as gpt-oss's does."""
    tokenizer = byte_tokenizer(
        ["<|return|>", "<|start|>", "<|message|>", "<|end|>", "<|channel|>"], eos_token="<|return|>"
    )
    template = (
        "{% for turn in messages %}{% if turn.role == 'user' %}<|start|>user<|message|>{{ turn.content }}<|end|>"
        "{% else %}<|start|>assistant<|channel|>final<|message|>{{ turn.content }}<|return|>{% endif %}{% endfor %}"
        "{% if add_generation_prompt %}<|start|>assistant{% endif %}"
    )
    write_decoder(folder, tokenizer, template, transformers.MixtralForCausalLM, num_local_experts=4)


def gemma(folder, kind, request="{{ turn.content | trim }}"):
    """Its turn does not end with its end token. Gemma 2 caps its logits, and Gemma 3 has a part for pictures."""
    markers = ["<pad>", "<eos>", "<bos>", "<start_of_turn>", "<end_of_turn>", "<image>"]
    tokenizer = byte_tokenizer(markers, pad_token="<pad>", eos_token="<eos>", bos_token="<bos>", padding_side="left")
    template = (
        "<bos>{% for turn in messages %}{% if turn.role == 'user' %}{{ '<start_of_turn>user\n' }}"
        + request
        + "{% else %}{{ '<start_of_turn>model\n' + turn.content | trim }}{% endif %}{{ '<end_of_turn>\n' }}{% endfor %}"
        "{% if add_generation_prompt %}{{ '<start_of_turn>model\n' }}{% endif %}"
    )
    write_decoder(folder, tokenizer, template, kind)


FIELDS = (
    "{% if turn.content is string %}{{ raise_exception('The content must be a list of one part') }}{% endif %}"
    "{% set names = {'de': 'German', 'en': 'English', 'fr': 'French'} %}{% set part = turn.content[0] %}"
    "{{ 'From ' + names[part.source_lang_code] + ' into ' + names[part.target_lang_code] + ': ' + part.text | trim }}"
)


def with_prefix(prefix):
    return lambda tokenizer, source, target: tokenizer(prefix + source, text_target=target, return_tensors="pt")


def with_codes(source_code, target_code):
    def encode(tokenizer, source, target):
        tokenizer.src_lang = source_code
        tokenizer.tgt_lang = target_code
        return tokenizer(source, text_target=target, return_tensors="pt")

    return encode


def in_conversation(tokenizer, source, target, as_fields=False):
    """Only the tokens of the answer count, with the marker that ends it."""
    request = f"Translate from German to English: {source}"
    if as_fields:
        request = [{"type": "text", "source_lang_code": "de", "target_lang_code": "en", "text": source}]
    turns = [{"role": "user", "content": request}, {"role": "assistant", "content": target}]
    text = tokenizer.apply_chat_template(turns, tokenize=False).rstrip("\n")
    encoded = tokenizer(text, add_special_tokens=False, return_offsets_mapping=True, return_tensors="pt")
    is_answer = encoded["offset_mapping"][..., 1] > text.rindex(target)
    return {"input_ids": encoded["input_ids"], "labels": encoded["input_ids"].where(is_answer, -100)}


GEMMA_3 = partial(gemma, kind=transformers.Gemma3ForConditionalGeneration)
IN_WORDS = with_prefix("translate German to English: ")
FIXED_CODES = {"new_language": ("no code for the target language", "Its tokenizer has a fixed list of languages.")}
FAMILIES = {
    "opus-mt": Family(opus_mt, "A tag such as `>>fra<<`, if it is multilingual", with_prefix(">>eng<< ")),
    "opus-mt with two vocabularies": Family(
        partial(opus_mt, separate_vocabs=True),
        "Nothing: it has one direction",
        with_prefix(""),
        {
            "new_language": ("vocabulary cannot grow", "Its two vocabularies cannot grow."),
            "export": ("a vocabulary for each side", "CTranslate2's converter reads only one vocabulary."),
        },
    ),
    "NLLB": Family(nllb, "Codes such as `deu_Latn`", with_codes("deu_Latn", "eng_Latn")),
    "M2M100": Family(m2m100, "Codes such as `de`", with_codes("de", "en"), FIXED_CODES),
    "mBART": Family(mbart_50, "Codes such as `de_DE`", with_codes("de_DE", "en_XX"), FIXED_CODES),
    "T5": Family(partial(t5, **T5_TASKS), "The prefix in its config", IN_WORDS),
    "Flan-T5": Family(partial(t5, is_tied=False, **T5_TASKS), "The prefix in its config", IN_WORDS),
    "mT5": Family(
        partial(t5, kind=transformers.MT5ForConditionalGeneration, is_tied=False),
        "Your `source_prefix`, if any",
        with_prefix(""),
    ),
    "MADLAD": Family(madlad, "A tag such as `<2de>`", with_prefix("<2en> ")),
    "ByT5": Family(byt5, "Your `source_prefix`, if any", with_prefix("")),
    "Llama": Family(llama, "An instruction in its chat template", in_conversation),
    "Qwen 3": Family(qwen_3, "An instruction in its chat template", in_conversation),
    "Mixtral": Family(
        mixtral,
        "An instruction in its chat template",
        in_conversation,
        {"export": ("CTranslate2 cannot convert", "CTranslate2 has no converter for it.")},
    ),
    "Gemma 2": Family(
        partial(gemma, kind=transformers.Gemma2ForCausalLM), "An instruction in its chat template", in_conversation
    ),
    "Gemma 3": Family(GEMMA_3, "An instruction in its chat template", in_conversation),
    "TranslateGemma": Family(
        partial(GEMMA_3, request=FIELDS),
        "The fields of its chat template",
        partial(in_conversation, as_fields=True),
        {"new_language": ("chat template does not take", "Its template has a fixed list of languages.")},
    ),
}


def write_family(name, folder):
    Path(folder).mkdir(parents=True)
    FAMILIES[name].write(Path(folder))
    return folder


def load_plainly(folder):
    """Return a folder's model and tokenizer, as transformers alone loads them."""
    has_encoder = transformers.AutoConfig.from_pretrained(folder).is_encoder_decoder
    kind = transformers.AutoModelForSeq2SeqLM if has_encoder else transformers.AutoModelForCausalLM
    return kind.from_pretrained(folder), transformers.AutoTokenizer.from_pretrained(folder)


@torch.no_grad()
def plain_losses(name, model, tokenizer, pairs):
    """Return each pair's NLL for a token, and its count of tokens."""
    batches = [FAMILIES[name].encode(tokenizer, *pair) for pair in pairs]
    losses = [model.eval()(**batch).loss.item() for batch in batches]
    return losses, [int((batch["labels"] != -100).sum()) for batch in batches]
