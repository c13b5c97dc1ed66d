"""Reads and writes a run's folder (docs/reference/run-folder.md)."""
