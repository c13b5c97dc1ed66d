"""lm-eval's generative tasks, one test per document (docs/suites/lm-eval.md)."""
