# Every window has 70 words.
extends: ../ptb.yaml
random_windows: false
