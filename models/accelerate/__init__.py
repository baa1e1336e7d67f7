"""Copies of a network that give the same gradients faster."""
