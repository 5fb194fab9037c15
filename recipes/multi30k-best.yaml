# The best that has been measured on Multi30k, by validation BLEU: a model twice as wide, for three times as long.
extends: multi30k.yaml
architecture: small
vocab_size: 8000
no_repeat_ngram_size: null
