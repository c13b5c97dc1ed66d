"""lm-eval's generative tasks, one test per document (docs/sweeps.md)."""
