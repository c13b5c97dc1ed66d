"""Hypothesis with a fixed seed. Property tests import `given` from here.

This is not in conftest.py, which every run of a leg in this repository loads, and which should therefore stay quick.
"""

from hypothesis import given, settings

__all__ = ["given"]

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=150)
settings.load_profile("seeded")
