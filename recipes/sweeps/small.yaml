# Batch size by schedule, on a third of Multi30k: four trials that two cores can finish.
method: grid
program: hf_clr
metric: {name: best_eval_nll, goal: minimize}
parameters:
  max_tokens: {values: [512, 2048]}
  lr_scheduler_type: {values: [triangular, inverse_sqrt]}
  learning_rate: {value: 3.0e-3}
  warmup_epochs: {value: 1}
  num_train_epochs: {value: 4}
  max_train_samples: {value: 10000}
command:
  - ${env}
  - accelerate
  - launch
  - --config_file=recipes/accelerate/one-device.yaml
  - -m
  - ${program}
  - train
  - recipes/multi30k.yaml
  - --output_dir=out/small
  - ${args}
