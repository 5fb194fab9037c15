# IWSLT14 for quality: fairseq's regularisation and beam, in one triangle to a searched peak. Its aim is 34.9 BLEU.
extends: iwslt14-de-en.yaml
tie_embeddings: true
dropout: 0.3
label_smoothing_factor: 0.1
adam_beta2: 0.98
weight_decay: 1e-4
max_grad_norm: 1.0
num_beams: 5
learning_rate: null
base_lr: null
step_size_epochs: null
