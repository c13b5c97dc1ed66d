"""The Berkeley Function Calling Leaderboard, on its own `bfcl-eval`."""
