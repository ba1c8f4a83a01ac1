"""Tensor comprehensions: text, to a checked program, to a task made of nests of loops."""
