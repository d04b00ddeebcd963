"""Perplexity and sentence scores for any scorer."""
