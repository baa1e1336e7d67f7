"""Defences, which stand in front of the engine. None needs torch."""
