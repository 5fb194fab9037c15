# What all of the paper's runs share (Wang et al. 2022). It names no corpus: the recipes that extend it do.
# Unlike the paper, we choose the best model on validation data, and learn the BPE with SentencePiece.
auto_recipe: false
architecture: iwslt
optim: adamw_torch_fused
tie_embeddings: false
dropout: 0.1
moses_tokenize: true
max_length_ratio: 1.5
drop_duplicates: false
max_tokens: 4096
num_train_epochs: 50
max_grad_norm: 0.1
base_lr: 1e-5
# The authors' scripts make a whole cycle 4.5 epochs (5,000 updates on IWSLT14). The paper's text gives that as a step.
step_size_epochs: 2.25
# For the schedules that warm up: their 400 updates on IWSLT14.
warmup_epochs: 0.36
load_best_model_at_end: true
save_total_limit: 3
