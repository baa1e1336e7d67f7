"""From a model's description or bundle to a checked, opened engine."""
