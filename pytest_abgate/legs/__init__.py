"""legs.toml: its schema, and how a file becomes a leg."""
