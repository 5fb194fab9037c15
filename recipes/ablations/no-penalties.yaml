# Neither activation penalty.
extends: ../ptb.yaml
activation_penalty: 0
temporal_penalty: 0
