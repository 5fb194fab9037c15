"""Weight averaging: when to average, the average itself, and its place in a Trainer."""
