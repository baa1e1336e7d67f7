"""Whole drives: playing them through the loop, choosing the threshold, and gating."""
