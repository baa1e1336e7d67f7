"""What a run stores, and writing and reading its folder."""
