"""Importing a hook into the conftest.py beside legs.toml registers it."""

from apology_fault import pytest_abgate_faults
from llama_kind import pytest_abgate_arm_kinds
from sums_suite import pytest_abgate_suites

__all__ = ["pytest_abgate_arm_kinds", "pytest_abgate_faults", "pytest_abgate_suites"]
