"""Makes a leg ready to run: its registry, its tasks, one plan for each arm, and its manifest."""
