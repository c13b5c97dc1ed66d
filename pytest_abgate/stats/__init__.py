"""Pure statistics. The task is the unit of every test and interval (docs/explanation/statistics.md)."""
