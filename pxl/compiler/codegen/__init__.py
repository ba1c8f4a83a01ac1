"""The tree to OpenCL C for a `Target`: teams of work-items, or explicit vectors."""
