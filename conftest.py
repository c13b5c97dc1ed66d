"""A site's own hooks go here: `pytest_abgate_arm_kinds` and `pytest_abgate_suites` (see docs/how-it-works.md)."""

pytest_plugins = ["pytester"]
