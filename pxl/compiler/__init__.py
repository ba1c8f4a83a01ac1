"""The tree that a task is read into, and what is learnt from it. It needs no device."""
