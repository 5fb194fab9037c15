# No word is dropped whole.
extends: ../ptb.yaml
embedding_dropout: 0
