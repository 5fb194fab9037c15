# German to English image captions, from scratch, in minutes. It names no rate, so a range test finds one for Muon.
dataset_name: bentrevett/multi30k
source_lang: de
target_lang: en
architecture: tiny
vocab_size: 5000
num_train_epochs: 6
# One translation that loops up to the length limit costs plain `generate` most of a BLEU point.
no_repeat_ngram_size: 4
