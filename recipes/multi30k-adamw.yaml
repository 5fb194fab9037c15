# The same run with AdamW, and the settings that suit it. The sweeps compare schedules on this one.
extends: multi30k.yaml
auto_recipe: false
optim: adamw_torch_fused
initialization: stock
max_tokens: 1024
label_smoothing_factor: 0.1
adam_beta2: 0.98
rise_fraction: 0.3
weight_decay: 0.1
