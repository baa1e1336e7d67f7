"""Where a model, or an eye, looks."""
