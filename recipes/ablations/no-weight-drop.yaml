# The hidden-to-hidden matrices stay whole.
extends: ../ptb.yaml
weight_dropout: 0
