"""What users call. Each class has a base for all faces, and its async form."""
