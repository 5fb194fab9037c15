"""Tokenised corpora for the benchmarks, made as `hf-clr train` makes them."""

from benchmarks.records import corpus
from hf_clr.corpora.corpus import load_corpus
from hf_clr.corpora.settings import CorpusSettings
from hf_clr.corpora.token_rows import encode_split
from hf_clr.models.marian import MAX_POSITIONS
from hf_clr.models.tokenizing.encoding import Encoder
from hf_clr.models.tokenizing.vocabulary import learn_vocabulary


def pairs(name, source="de", target="en", **settings):
    return load_corpus(CorpusSettings(str(corpus(name)), source_lang=source, target_lang=target, **settings))


def vocabulary(text, size):
    return learn_vocabulary(text.table("train"), text.rows["train"], size, *text.settings.languages)


def tokenised(text, tokenizer, prefix=""):
    """The training and validation sets."""
    return [encode_split(text, split, Encoder(tokenizer, prefix), MAX_POSITIONS) for split in ("train", "validation")]
