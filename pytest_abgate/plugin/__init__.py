"""The pytest front door. Only this package imports pytest."""
