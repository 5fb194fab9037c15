# SGD with no decay.
extends: ../ptb.yaml
weight_decay: 0
