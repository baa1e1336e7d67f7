"""Measuring on streams: crafted attacks, and alarms against what really ground_truth."""
