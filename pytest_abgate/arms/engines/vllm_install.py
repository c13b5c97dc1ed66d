"""What can be learnt of an installed vLLM from its files, since importing it takes many seconds."""

import ast
import importlib.metadata
from collections.abc import Iterator, Mapping
from pathlib import Path

from pytest_abgate.arms.kind import Step
from pytest_abgate.host.programs import Installed

# Where vLLM 0.36 lists its parsers. Its --help takes 16 CPU-s, and has only the tool parsers.
_PARSER_TABLES = {
    "tool_parser": ("vllm/tool_parsers/__init__.py", "_TOOL_PARSERS_TO_REGISTER"),
    "reasoning_parser": ("vllm/reasoning/__init__.py", "_REASONING_PARSERS_TO_REGISTER"),
}
_ADD_NO_PARSERS = ("vllm", "smg-grpc-servicer")


def parser_names(step: Step, program: Installed) -> Mapping[str, list[str]]:
    """The valid values of `tool_parser` and `reasoning_parser`. They are unknown where a plugin may add some."""
    installed = program.distribution("vllm")
    if installed is None or any("parser-plugin" in argument for argument in step.argv):
        return {}
    root = Path(str(installed.locate_file("")))
    for package in importlib.metadata.distributions(path=[str(root)]):
        plugins = package.entry_points.select(group="vllm.general_plugins")
        if plugins and package.name.replace("_", "-") not in _ADD_NO_PARSERS:
            return {}
    found = {key: _keys(root / path, table) for key, (path, table) in _PARSER_TABLES.items()}
    return {key: names for key, names in found.items() if names}


def _keys(source: Path, table: str) -> list[str]:
    """Read the keys of the dictionary named `table` from a source file, or return an empty list if that fails."""
    try:
        for node in ast.parse(source.read_bytes()).body:
            if isinstance(node, ast.Assign) and ast.unparse(node.targets[0]) == table:
                return list(ast.literal_eval(node.value))
    except (OSError, SyntaxError, ValueError):
        pass
    return []


def cpu_build_problems(step: Step, program: Installed) -> Iterator[str]:
    """Say if this step would run a vLLM that is built for GPUs. vLLM itself tells a CPU build by its version."""
    installed = program.distribution("vllm") if step.package == "vllm" else None
    told = "cpu" in (step.env.get("VLLM_TARGET_DEVICE"), program.environment.get("VLLM_TARGET_DEVICE"))
    if installed and "cpu" not in installed.version and not told:
        yield (
            f'device = "cpu" needs a CPU build of vLLM, and {program.path} is version {installed.version}. '
            "Name the environment of such a build in venv, or use SGLang, whose usual build runs on a CPU."
        )


def kernel_warnings(step: Step, program: Installed) -> Iterator[str]:
    """Warn if this step's vLLM would compile FlashInfer's kernels as it starts on a GPU."""
    flashinfer = program.distribution("flashinfer-python") if step.package == "vllm" else None
    if flashinfer is None:
        return
    wanted = flashinfer.version.partition("+")[0]
    for name in ("flashinfer-cubin", "flashinfer-jit-cache"):
        kernels = program.distribution(name)
        if kernels is None or kernels.version.partition("+")[0] != wanted:
            yield (
                f"{name} {wanted} is not installed beside {program.path}, so vLLM may compile kernels for minutes "
                "as it starts. Run `vllm download-kernels` in that environment."
            )
            return
