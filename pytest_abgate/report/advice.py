"""What a report tells its reader to check. It names a part of the stack only where the evidence points to that."""

from collections.abc import Sequence

from pytest_abgate.host.flags import name_of, split_flags
from pytest_abgate.json_text import as_table
from pytest_abgate.judge.catalogue import BUILT_IN_FAULTS, catalogue_of
from pytest_abgate.judge.fault_type import REASONING_PARSER, TOOL_PARSER
from pytest_abgate.records import Manifest
from pytest_abgate.verdict.agreement import Agreement

_BY_KIND = {
    ("prompt_changed", "other token ids"): "the candidate's tokenizer",
    ("settings_differ", "grammar"): "how the candidate builds its grammars",
    ("settings_differ", "it is not set"): "that the candidate passes this field on to its engine",
    ("altered_value", "is not as expected"): "how the candidate handles this request",
    ("altered_value", "comes before it"): "the order in which the candidate writes a reply's parts",
    ("finish_mismatch", "cut"): "how the candidate reports output that the limit cut",
    ("finish_mismatch", "stop string"): "how the candidate reports a stop string",
    ("ignored_control", "grammar"): "how the candidate builds its grammars",
}
"""The advice for a fault whose kind has these words, where the fault's own would mislead."""
_OF_THE_ENGINE = ("name", "gpus", "tp", "engine_args", "max_model_len", "gpu_memory_utilization")
_FLAGS_OF_THE_FRONTEND = ("parser", "template", "tokenizer", "tool")


class Advice:
    """The advice of one run."""

    def __init__(self, manifest: Manifest, agreement: Agreement | None = None) -> None:
        self._catalogue, self._uses = catalogue_of(manifest.rules), manifest.candidate.uses
        self._frontends_are_alike = bool(agreement and agreement.counts.equivalent) or _has_one_frontend(manifest)

    def on_a_proof(self, fault: str, kind: str | None) -> str | None:
        """Advise on a difference that exact evidence has found. It is None if the name is no fault's."""
        special = (advice for (name, words), advice in _BY_KIND.items() if name == fault and words in (kind or ""))
        return next(special, None) or self._catalogue.advice(fault, self._uses)

    def __call__(self, fault: str, kind: str | None = None) -> str | None:
        """Advise on a fault that a reply showed. Without a `kind`, the model itself may have written it so."""
        usual = BUILT_IN_FAULTS[fault].advice if fault in BUILT_IN_FAULTS else ""
        if kind is None and self._frontends_are_alike and (TOOL_PARSER in usual or REASONING_PARSER in usual):
            return "the candidate's engine, since both arms parse alike"
        return self.on_a_proof(fault, kind)


def _has_one_frontend(manifest: Manifest) -> bool:
    """Whether both arms run the same builds, and differ only in keys that reach no parser."""
    if manifest.baseline is None:
        return False
    builds = [[(each.name, each.build) for each in manifest.arm(role).programs] for role in manifest.roles]
    first, second = (as_table(manifest.settings.get(role)) for role in manifest.roles)
    if builds[0] != builds[1] or not first.get("tool_parser") or not all(build for _, build in builds[0][-1:]):
        return False
    if any(first.get(key) != second.get(key) for key in (first.keys() | second.keys()) - {*_OF_THE_ENGINE}):
        return False
    return _frontend_flags(first.get("engine_args") or ()) == _frontend_flags(second.get("engine_args") or ())


def _frontend_flags(arguments: Sequence[str]) -> list[Sequence[str]]:
    return [flag for flag in split_flags(arguments) if any(word in name_of(flag) for word in _FLAGS_OF_THE_FRONTEND)]
