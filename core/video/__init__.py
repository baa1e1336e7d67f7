"""Decoding and encoding videos, and cutting clips from them."""
