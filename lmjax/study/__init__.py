"""Running many processes and many runs."""
