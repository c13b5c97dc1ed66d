"""A site's own hooks go here: the kinds, suites and faults that docs/how-to/extend.md describes."""
