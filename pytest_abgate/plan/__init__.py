"""From a leg's keys to its `LegPlan`: what will run, with which commands, and under which rules."""
