"""Word-level language modelling with AWD-LSTM."""
