"""Checking arguments, cutting batches and keeping a run's state. Nothing here needs a device."""
