"""Where a model's time and its rounding error arise, layer by layer."""
