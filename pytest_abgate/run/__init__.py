"""Running a leg: its phases, slots and deadlines (docs/how-it-works.md)."""
