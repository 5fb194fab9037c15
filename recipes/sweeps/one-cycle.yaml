# One whole cycle of 4.5 epochs against inverse square root, on all of IWSLT15 English-Vietnamese with the small model.
# Both schedules get the same three peaks. If the corpus is in another folder, name that with --dataset_name.
method: grid
program: hf_clr
metric: {name: best_eval_nll, goal: minimize}
parameters:
  lr_scheduler_type: {values: [triangular, inverse_sqrt]}
  learning_rate: {values: [5.0e-4, 1.0e-3, 2.0e-3]}
  architecture: {value: small}
  num_train_epochs: {value: 4.5}
command:
  - ${env}
  - accelerate
  - launch
  - --config_file=recipes/accelerate/one-device.yaml
  - -m
  - ${program}
  - train
  - recipes/iwslt15-en-vi.yaml
  - --dataset_name=iwslt15-en-vi
  - --output_dir=out/one-cycle
  - ${args}
