"""Suites: which attacks to run, and what the model must achieve under them."""
