"""Describes and serves Gym's environments, in Gym's own interpreter. `main.py` is run by path.

Everything that reaches into nemo-gym 0.7 is in this folder, which imports nothing else of ours.
"""
