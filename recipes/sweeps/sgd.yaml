# SGD at the paper's first and second stall, with and without shrink.
method: grid
program: hf_clr
metric: {name: best_eval_nll, goal: minimize}
parameters:
  optim: {value: sgd}
  base_lr: {value: 1.0e-3}
  learning_rate: {values: [6.9, 23.2]}
  shrink: {values: [1.0, 0.5]}
command:
  - ${env}
  - accelerate
  - launch
  - --config_file=recipes/accelerate/one-device.yaml
  - -m
  - ${program}
  - train
  - recipes/iwslt14-de-en.yaml
  - --output_dir=out/sgd
  - ${args}
