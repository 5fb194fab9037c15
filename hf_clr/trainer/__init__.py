"""The mixins that extend any Trainer and its arguments. Each job that they add is a part with a file of its own."""
