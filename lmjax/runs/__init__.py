"""Run folders: the record, the metrics and the checkpoints."""
