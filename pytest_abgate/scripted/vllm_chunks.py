"""Keeps each engine step a chunk of its own. It reaches into vLLM 0.35; tests/heavy/ runs it.

vLLM merges a stream's steps whenever its reader lags, and the scripted model is so quick that it often does. Parsers
behave differently on different chunks, so results would depend on the machine's load.
"""

from collections import deque
from typing import Any

from vllm.v1.engine.output_processor import RequestOutputCollector


class UnmergedCollector(RequestOutputCollector):  # type: ignore[misc]
    """A collector that queues a request's outputs where vLLM's own would merge them."""

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self._later: deque[Any] = deque()

    def put(self, output: Any) -> None:
        if self.aggregate and self.output is not None and not isinstance(output, Exception):
            self._later.append(output)
        else:
            super().put(output)

    async def get(self) -> Any:
        return self._advancing(await super().get())

    def get_nowait(self) -> Any:
        return self._advancing(super().get_nowait())

    def _advancing(self, output: Any) -> Any:
        if self._later:
            super().put(self._later.popleft())
        return output
