"""The forms that front ends and passes both know."""

COMBINATIONS = {"pxl_sum": 1, "pxl_min": 1, "pxl_max": 1, "pxl_argmin": 2, "pxl_argmax": 2}
"""With how many arguments each takes."""
