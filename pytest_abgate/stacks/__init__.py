"""The arm kinds, with one module for each outside program: its flags by version, its token ids and its quirks.

`kind.py` says what a kind provides, and `built_in.py` lists them all.
"""
