"""Giving freed memory back to the system."""

import ctypes


def release_freed_memory() -> None:
    """glibc keeps what a thread has freed for that thread, so a job's stages would add up."""
    if trim := getattr(ctypes.CDLL(None), "malloc_trim", None):
        trim(0)
