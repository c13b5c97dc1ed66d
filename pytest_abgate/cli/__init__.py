"""The `abgate` command: one file for each subcommand."""
