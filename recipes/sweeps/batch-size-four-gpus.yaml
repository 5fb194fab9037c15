# The batch-size study with four GPUs to a trial. max_tokens is for one GPU, so an update has four times as many.
method: grid
program: hf_clr
metric: {name: best_eval_nll, goal: minimize}
parameters:
  max_tokens: {values: [256, 1024, 4096]}
  lr_scheduler_type: {values: [triangular, sine, full_cosine, inverse_sqrt]}
  learning_rate: {values: [3.0e-4, 5.0e-4]}
command:
  - ${env}
  - accelerate
  - launch
  - --config_file=recipes/accelerate/multi-gpu.yaml
  - --main_process_port=0  # Any free port, so that agents can share a machine.
  - -m
  - ${program}
  - train
  - recipes/iwslt14-de-en.yaml
  - --output_dir=out/batch-size-four-gpus
  - ${args}
