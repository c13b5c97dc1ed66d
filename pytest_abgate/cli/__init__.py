"""The `abgate` command. `main.py` parses the command line, and says which module runs each subcommand."""
