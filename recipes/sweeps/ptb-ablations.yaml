# The ablation table of the AWD-LSTM paper. It reads Penn Treebank from ./ptb, and wants GPUs.
method: grid
program: hf_clr
metric: {name: best_eval_nll, goal: minimize}
parameters:
  dataset_name: {value: ptb}
  recipe:
    values:
      - recipes/ptb.yaml
      - recipes/ablations/fixed-window.yaml
      - recipes/ablations/full-size-embedding.yaml
      - recipes/ablations/no-embedding-dropout.yaml
      - recipes/ablations/no-fine-tuning.yaml
      - recipes/ablations/no-nt-asgd.yaml
      - recipes/ablations/no-penalties.yaml
      - recipes/ablations/no-weight-decay.yaml
      - recipes/ablations/no-weight-drop.yaml
command:
  - ${env}
  - accelerate
  - launch
  - --config_file=recipes/accelerate/one-device.yaml
  - -m
  - ${program}
  - train-lm
  - --output_dir=out/ptb-ablations
  - ${args}
