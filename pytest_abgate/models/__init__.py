"""A model's files: its weights, the hub, its tokenizer and chat template, and its family."""
