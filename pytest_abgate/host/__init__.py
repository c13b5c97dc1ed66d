"""This machine: its GPUs, locks, ports and processes."""
