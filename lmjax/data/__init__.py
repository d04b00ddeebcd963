"""Documents to training batches."""
