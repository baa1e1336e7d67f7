"""Rates, intervals and curves from the records of a run."""
