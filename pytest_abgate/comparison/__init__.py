"""Turns other programs' result files, other runs and shards into records that we can judge.

It is not named `compare`, because importing it would then hide the function `pytest_abgate.compare`.
"""
