"""Statistics, event records and their exports."""
