"""The fault of a reply that breaks its API's contract."""

from pytest_abgate.diagnose.fault_type import FaultType

PROTOCOL_VIOLATION = FaultType(
    "protocol_violation",
    meaning="A reply or a stream breaks its API's contract, as the official client or the spec states it",
    advice="how the candidate writes its replies and streams",
    harmless_to_scores=True,
)
