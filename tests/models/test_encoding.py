import pytest
from helpers import open_corpus, quick_settings, text_pairs, write_pairs
from hypothesis import given
from hypothesis import strategies as st
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, processors
from transformers import AutoTokenizer, ByT5Tokenizer, PreTrainedTokenizerFast

import hf_clr
from hf_clr.models.tokenizing.encoding import Encoder
from hf_clr.models.tokenizing.language_codes import find_tags
from hf_clr.models.tokenizing.vocabulary import learn_vocabulary

PARTS = ["Hund", "der", "the", "ü", "猫", ".", " ", "  ", "\t", "\xa0", "\u2581", "<", "</s>", "<unk>", ">>de<<"]


@pytest.fixture(scope="module")
def encoder(finished_run):
    encoder = hf_clr.Translator.load(finished_run).encoder
    encoder.is_word_by_word = True
    return encoder


@pytest.mark.slow
@given(st.lists(st.lists(st.sampled_from(PARTS)).map("".join), min_size=1), st.booleans())
def test_encoding_each_word_once_gives_the_tokenizers_ids(encoder, texts, is_target):
    expected = encoder.tokenizer(**{"text_target" if is_target else "text": texts}, split_special_tokens=True)[
        "input_ids"
    ]
    assert encoder.column(texts, is_target).to_pylist() == expected


LITERAL = "a </s> b<pad> <unk> <s>c</s>"


def our_tokenizer(folder, pairs, size=120, **settings):
    write_pairs(folder, "train", pairs)
    corpus = open_corpus(folder, validation_size=0, test_size=0, **settings)
    return corpus, learn_vocabulary(corpus.table("train"), corpus.rows["train"], size, "de", "en")


def unigram_tokenizer():
    """As in T5, the special tokens are the model's likeliest pieces."""
    pieces = [(token, 0.0) for token in ("<pad>", "</s>", "<unk>")] + [(each, -5.0) for each in {*LITERAL, "\u2581"}]
    backend = Tokenizer(models.Unigram(pieces, 2))
    backend.pre_tokenizer, backend.decoder = pre_tokenizers.Metaspace(), decoders.Metaspace()
    backend.post_processor = processors.TemplateProcessing("$A </s>", special_tokens=[("</s>", 1)])
    return PreTrainedTokenizerFast(tokenizer_object=backend, eos_token="</s>", unk_token="<unk>", pad_token="<pad>")


@pytest.mark.parametrize("kind", ["marian", "unigram", "bytes"])
def test_a_special_token_in_a_sentence_stays_text(tmp_path, kind):
    makers = {"unigram": unigram_tokenizer, "bytes": ByT5Tokenizer}
    tokenizer = makers[kind]() if kind in makers else our_tokenizer(tmp_path, [*text_pairs(40), (LITERAL, LITERAL)])[1]
    encoder = Encoder(tokenizer)
    for ids in (*encoder.sources([LITERAL]), *encoder.targets([LITERAL]), *encoder.column([LITERAL], True).to_pylist()):
        assert ids[-1] == tokenizer.eos_token_id and not {*ids[:-1]} & {*tokenizer.all_special_ids}
        assert encoder.decode([ids]) == [LITERAL]


@pytest.mark.parametrize("moses", [False, True])
def test_target_tags_are_whole_tokens(tmp_path, moses):
    tags = [">>nl<<", ">>pt_BR<<", ">>formal<<", ">>zh-Hant<<"]
    pairs = [(f"{tags[row % 4]} {source}", target) for row, (source, target) in enumerate(text_pairs(40))]
    corpus, tokenizer = our_tokenizer(tmp_path, pairs, moses_tokenize=moses)
    encoder = Encoder(tokenizer, ">>nl<< der ")
    encoder.is_word_by_word = True
    rows = encoder.column(next(corpus.prepared("train"))[0], False).to_pylist()
    assert tokenizer.convert_ids_to_tokens([row[0] for row in rows]) == tags * 10
    assert not {token for row in rows for token in row[1:]} & {*tokenizer.convert_tokens_to_ids([*tags, "<unk>"])}
    assert len(tokenizer) == 120 and tokenizer.pad_token_id == 119


def test_a_quotation_is_no_tag():
    assert find_tags([">>Hallo<<, sagte er.", ">> so <<", *["Satz"] * 10]) == []


@pytest.mark.slow
def test_a_model_with_tags_adds_none_unless_asked(tmp_path):
    pairs = [(f">>{('en', 'nl')[row % 2]}<< {source}", target) for row, (source, target) in enumerate(text_pairs(40))]
    write_pairs(tmp_path, "train", pairs)
    hf_clr.train(**quick_settings(tmp_path, tmp_path / "run", max_steps=1, test_size=0))
    tokenizer = AutoTokenizer.from_pretrained(tmp_path / "run")
    plain, asked = (hf_clr.Translator.load(tmp_path / "run", target_lang_code=code).encoder for code in (None, "nl"))
    texts = ["der Hund", ">>en<< der Hund"]
    assert plain.sources(texts) == tokenizer(texts)["input_ids"]
    assert asked.sources(texts) == tokenizer([">>nl<< der Hund", texts[1]])["input_ids"]
