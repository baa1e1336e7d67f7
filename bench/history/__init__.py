"""Following bench results and runs over time, and finding where they changed."""
