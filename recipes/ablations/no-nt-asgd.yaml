# Plain SGD, whose rate is halved when validation stalls.
extends: ../ptb.yaml
weight_averaging: null
finetune_epochs: 0
lr_scheduler_type: reduce_lr_on_plateau
lr_scheduler_kwargs: {factor: 0.5, patience: 5}
