"""Fitting a description to a model: drafting a `model.yaml`, and trying other preprocessing."""
