# The paper's batch-size study: 48 trials. The recipe gives cycles and warm-ups in epochs, so that sizes compare fairly.
method: grid
program: hf_clr
metric: {name: best_eval_nll, goal: minimize}
parameters:
  max_tokens: {values: [256, 512, 1024, 2048, 4096, 8192]}
  lr_scheduler_type: {values: [triangular, sine, full_cosine, inverse_sqrt]}
  learning_rate: {values: [3.0e-4, 5.0e-4]}
command:
  - ${env}
  - accelerate
  - launch
  - --config_file=recipes/accelerate/one-device.yaml
  - -m
  - ${program}
  - train
  - recipes/iwslt14-de-en.yaml
  - --output_dir=out/batch-size
  - ${args}
