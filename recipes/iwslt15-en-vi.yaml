# The paper's recipe (Wang et al. 2022) on IWSLT15 English-Vietnamese, as Luong and Manning prepared it.
# Name the folder that holds it with --dataset_name.
# The paper has no peak for this corpus, so the range test finds one.
extends: paper.yaml
source_lang: en
target_lang: vi
vocab_size: 10000
# The text is tokenised already, and published scores are of those tokens.
moses_tokenize: false
bleu_tokenize: none
# Vietnamese puts a space after each syllable, so the paper's ratio of 1.5 would drop one pair in eight.
max_length_ratio: 9
