"""Benchmarks and checks, run from the repository root as `python -m tools.NAME`."""
