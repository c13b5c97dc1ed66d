"""The stand-in model. It runs as its own processes (docs/reference/scripted-model.md).

vLLM loads this folder in its own environment under another name, so its imports are relative.
"""
