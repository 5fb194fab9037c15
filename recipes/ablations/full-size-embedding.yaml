# The embedding is as wide as the hidden layers.
extends: ../ptb.yaml
embedding_size: 1150
