"""Turns a run's records into one summary: its pairs, coverage and accounting."""
