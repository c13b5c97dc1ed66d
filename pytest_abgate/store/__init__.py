"""A run's folder (docs/run-folder.md)."""
