"""One summary value, and one file for each way of showing it."""
