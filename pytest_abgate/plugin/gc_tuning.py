"""Keeps the garbage collector from walking modules, items and reports again and again. They live to the end."""

import atexit
import gc

import pytest


class GcTuning:
    """A plugin that makes garbage collections rare, and freezes the objects that exist once tests are collected."""

    def __init__(self, config: pytest.Config) -> None:
        self._before = gc.get_threshold()
        gc.set_threshold(50_000, 20, 100)
        config.add_cleanup(self._restore)

    def pytest_collection_finish(self) -> None:
        gc.freeze()

    def _restore(self) -> None:
        gc.set_threshold(*self._before)
        gc.unfreeze()
        # The interpreter's own last collections take a quarter of a short run's CPU.
        atexit.register(gc.freeze)
