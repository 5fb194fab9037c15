# The paper's IWSLT17 run.
extends: paper.yaml
dataset_name: IWSLT/iwslt2017
source_lang: de
target_lang: en
vocab_size: 10000
learning_rate: 7.6e-4
