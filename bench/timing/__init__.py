"""Timing a model on this machine, and gating a release on it."""
