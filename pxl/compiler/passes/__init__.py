"""Each answers one question about a tree: it proves, it refutes, or it does not know."""
