"""Attacks that know the weights. Only `attacks` imports without torch."""
