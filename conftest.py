"""A site's own hooks go here: the kinds, suites and faults that docs/extending.md describes."""
