"""Puts a recording's turns through a leg's frontends, on a CPU."""
