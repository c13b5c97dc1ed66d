"""Running a leg: its phases, slots and deadlines (docs/explanation/how-a-run-works.md)."""
