"""Each module has `run(bench)`."""
