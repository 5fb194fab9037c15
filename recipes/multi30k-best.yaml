# Multi30k for an hour. So many passes need more than dropout, so each batch is also held to a second pass of itself.
extends: multi30k.yaml
num_train_epochs: null
max_minutes: 60
consistency_weight: 1.0
