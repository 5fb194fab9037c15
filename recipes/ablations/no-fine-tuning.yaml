# The run ends with NT-ASGD's best model.
extends: ../ptb.yaml
finetune_epochs: 0
