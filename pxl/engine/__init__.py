"""The scheduler: runs, their order, the claiming of batches, callbacks and cancellation."""
