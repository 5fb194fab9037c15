# Batch size by schedule, in two cycles of an epoch each on Multi30k: four trials that two cores can finish.
method: grid
program: hf_clr
metric: {name: best_eval_nll, goal: minimize}
parameters:
  max_tokens: {values: [256, 1024]}
  lr_scheduler_type: {values: [triangular, inverse_sqrt]}
  learning_rate: {value: 2.0e-3}
  base_lr: {value: 1.0e-5}
  num_cycles: {value: 2}
  rise_fraction: {value: 0.5}
  warmup_epochs: {value: 0.36}
  num_train_epochs: {value: 2}
  save_steps: {value: 0.125}  # A landscape needs more checkpoints than one an epoch.
  max_train_samples: {value: 29000}  # All of Multi30k, and no more of a larger corpus.
command:
  - ${env}
  - accelerate
  - launch
  - --config_file=recipes/accelerate/one-device.yaml
  - -m
  - ${program}
  - train
  - recipes/multi30k-adamw.yaml
  - --output_dir=out/small
  - ${args}
