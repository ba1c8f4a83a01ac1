"""Each reads one language into the tree."""
