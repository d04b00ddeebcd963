"""Labelled tasks: their declarations, their data, and how each kind of model takes them."""
