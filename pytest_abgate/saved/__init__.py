"""Results that users already have, made ready for the same verdict (docs/compare.md)."""
