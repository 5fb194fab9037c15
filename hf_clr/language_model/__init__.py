"""Word-level language modelling with AWD-LSTM: the token stream, its trainer and the cache pointer."""
