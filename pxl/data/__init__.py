"""What an argument can be: arrays, stores and ragged rows, with one adapter for each library."""

from pxl.data.errands import do_errands, holds_store_lock

__all__ = ["do_errands", "holds_store_lock"]
