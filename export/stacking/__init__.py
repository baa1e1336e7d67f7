"""Rewriting 3-D convolutions as 2-D ones, over frames that are stacked into one tall image."""
