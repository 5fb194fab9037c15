"""The range test: raise the rate, watch the loss, and read the bounds from the curve."""
