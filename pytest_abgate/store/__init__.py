"""Reads and writes a run's folder (docs/run-folder.md)."""
