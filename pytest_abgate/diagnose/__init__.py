"""Finds faults on the wire, and the place where two arms parted (docs/finding-a-cause.md)."""
