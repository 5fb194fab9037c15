"""Notice a run that has diverged, spiked or collapsed, and take it back to a healthy state."""
