"""Runs many legs, each as a pytest of its own. The GPU locks or Slurm decide when (docs/how-to/run-many-legs.md)."""
