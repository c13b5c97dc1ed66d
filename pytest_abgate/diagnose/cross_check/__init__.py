"""Compares what two frontends made of one recorded turn: the prompt, the engine's settings and the reply."""
