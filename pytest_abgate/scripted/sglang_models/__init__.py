"""The only model that a scripted SGLang imports. Importing all of its own takes many seconds."""
