# IWSLT14 for quality: Muon in one triangle to a searched peak, with both defences against overfitting, and fairseq's
# dropout and beam. The defences pay from the time of about 25 plain passes.
extends: iwslt14-de-en.yaml
optim: muon
initialization: lexical
rise_fraction: 0.1
weight_decay: 0.2
label_smoothing_factor: 0.1
adam_beta2: 0.98
max_grad_norm: 1.0
tie_embeddings: true
consistency_weight: 1.0
subword_dropout: 0.1
dropout: 0.3
num_beams: 5
learning_rate: null
base_lr: null
step_size_epochs: null
