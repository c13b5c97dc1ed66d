"""`vllm serve`, with its own frontend and parsers."""

import ast
import importlib.metadata
from collections.abc import Mapping
from pathlib import Path

from pytest_abgate.arms.engine import EngineArm, engine_environment, flag, serve_command
from pytest_abgate.arms.kind import Kind, Launch, Place, Step, local_url
from pytest_abgate.host.programs import Installed

# Where vLLM 0.35 lists its parsers. Its --help takes 16 CPU-s, and has only the tool parsers.
_PARSER_TABLES = {
    "tool_parser": ("vllm/tool_parsers/__init__.py", "_TOOL_PARSERS_TO_REGISTER"),
    "reasoning_parser": ("vllm/reasoning/__init__.py", "_REASONING_PARSERS_TO_REGISTER"),
}
_ADD_NO_PARSERS = ("vllm", "smg-grpc-servicer")


class Vllm(Kind[EngineArm]):
    name = "vllm"
    keys = EngineArm
    loads_weights = True
    spans_nodes = True

    def launch(self, arm: EngineArm, place: Place) -> Launch:
        port = place.new_port()
        argv, dropped = serve_command(arm, place, port)
        if arm.tool_parser:
            argv += ("--enable-auto-tool-choice", "--tool-call-parser", arm.tool_parser)
        argv += flag("--reasoning-parser", arm.reasoning_parser)
        step = Step("vllm", argv, port, engine_environment(arm, place), ready_path="/health", package="vllm")
        return Launch(local_url(port), (step,), dropped)

    def parsers(self, step: Step, program: Installed) -> Mapping[str, list[str]]:
        installed = program.distribution("vllm")
        if installed is None or any("parser-plugin" in argument for argument in step.argv):
            return {}
        root = Path(str(installed.locate_file("")))
        for package in importlib.metadata.distributions(path=[str(root)]):
            plugins = package.entry_points.select(group="vllm.general_plugins")
            if plugins and package.name.replace("_", "-") not in _ADD_NO_PARSERS:
                return {}
        return {key: names for key, (path, table) in _PARSER_TABLES.items() if (names := _keys(root / path, table))}


def _keys(source: Path, table: str) -> list[str]:
    try:
        for node in ast.parse(source.read_bytes()).body:
            if isinstance(node, ast.Assign) and ast.unparse(node.targets[0]) == table:
                return list(ast.literal_eval(node.value))
    except (OSError, SyntaxError, ValueError):
        pass
    return []
