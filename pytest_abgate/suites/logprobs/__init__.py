"""Checks an engine by the logprobs of the tokens that it samples (docs/suites/logprobs.md)."""
