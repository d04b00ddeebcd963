"""The hardware, and how programs are compiled for it."""
