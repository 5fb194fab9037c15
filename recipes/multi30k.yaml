# German to English image captions, from scratch, in minutes. It names no rate, so a range test finds one.
dataset_name: bentrevett/multi30k
source_lang: de
target_lang: en
architecture: tiny
vocab_size: 5000
max_tokens: 1024
num_train_epochs: 6
label_smoothing_factor: 0.1
adam_beta2: 0.98
rise_fraction: 0.3
weight_decay: 0.1
# One translation that loops up to the length limit costs plain `generate` most of a BLEU point.
no_repeat_ngram_size: 4
