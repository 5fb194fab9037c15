# The paper's IWSLT14 run (Wang et al. 2022): Adam in triangular cycles. The manual has its variants.
extends: paper.yaml
dataset_name: bbaaaa/iwslt14-de-en
source_lang: de
target_lang: en
standard_split: iwslt14
lowercase: true
max_words: 175
vocab_size: 10000
bleu_tokenize: moses
learning_rate: 5e-4
