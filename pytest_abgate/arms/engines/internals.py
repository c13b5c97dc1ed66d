"""Checks, without importing an engine, that it has the internals through which our scripted engine drives it."""

from collections.abc import Iterator
from pathlib import Path

from pytest_abgate.arms.environment import python_path
from pytest_abgate.arms.kind import Step
from pytest_abgate.arms.remedies import OWN_LIMIT
from pytest_abgate.host.programs import Installed
from pytest_abgate.scripted.own_limit import CANNOT_DRIVE

_NEEDED = {
    "vllm": {
        "v1/executor/abstract.py": "def sample_tokens(",
        "v1/engine/output_processor.py": "class RequestOutputCollector",
        "v1/outputs.py": "class ModelRunnerOutput",
    },
    "sglang": {
        "srt/plugins/hook_registry.py": "class HookRegistry",
        "srt/managers/tp_worker.py": "def forward_batch_generation(",
    },
}
"""For each package, a text that each of these files has to hold."""


def own_limits(step: Step, program: Installed) -> Iterator[str]:
    """Say if this step of a scripted arm would run a version that we cannot drive."""
    if step.package not in _NEEDED:
        return
    folder = program.package_folder(step.package, python_path(step.env))
    for name, text in _NEEDED[step.package].items():
        if folder and not _holds(folder / name, text):
            version = " ".join(filter(None, (step.package, program.version(step.package))))
            yield f"{CANNOT_DRIVE} {version}, whose {name} lacks `{text.rstrip('(')}`. {OWN_LIMIT}"
            return


def _holds(file: Path, text: str) -> bool:
    return file.is_file() and text.encode() in file.read_bytes()
