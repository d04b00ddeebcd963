"""Sampling and beam search for any stepper."""
