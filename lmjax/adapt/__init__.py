"""Scorers that learn from the text they have already scored."""
