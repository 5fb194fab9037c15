# The grid that a range test replaces: two stock schedules on Multi30k, each over six settings of peak and warm-up.
method: grid
program: hf_clr
metric: {name: best_eval_nll, goal: minimize}
parameters:
  lr_scheduler_type: {values: [inverse_sqrt, linear]}
  learning_rate: {values: [1.5e-3, 3.0e-3, 6.0e-3]}
  warmup_epochs: {values: [0.75, 2]}
command:
  - ${env}
  - accelerate
  - launch
  - --config_file=recipes/accelerate/one-device.yaml
  - -m
  - ${program}
  - train
  - recipes/multi30k-adamw.yaml
  - --output_dir=out/baselines
  - ${args}
