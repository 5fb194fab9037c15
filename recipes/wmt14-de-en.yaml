# The paper's WMT14 run.
extends: paper.yaml
dataset_name: wmt/wmt14
dataset_config_name: de-en
source_lang: de
target_lang: en
vocab_size: 32000
learning_rate: 1e-3
step_size_epochs: 4.5
shrink: 0.5
