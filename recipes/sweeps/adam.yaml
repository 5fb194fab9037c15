# Adam at the paper's first and second stall, with and without shrink.
method: grid
program: hf_clr
metric: {name: best_eval_nll, goal: minimize}
parameters:
  learning_rate: {values: [5.0e-4, 1.66e-3]}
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
  - --output_dir=out/adam
  - ${args}
