"""The built-in suites. Each lists its tasks and plays their episodes."""

from typing import Any

from pytest_abgate.suites.bfcl.suite import Bfcl
from pytest_abgate.suites.conformance.suite import Conformance
from pytest_abgate.suites.gym.suite import Gym
from pytest_abgate.suites.lm_eval.suite import LmEval
from pytest_abgate.suites.logprobs.suite import LogprobsSuite
from pytest_abgate.suites.protocol import Suite
from pytest_abgate.suites.recorded import RecordedSuite
from pytest_abgate.suites.requests.suite import RequestsSuite
from pytest_abgate.suites.tau2.suite import Tau2
from pytest_abgate.suites.throughput.suite import Throughput


def pytest_abgate_suites() -> list[Suite[Any]]:
    benchmarks: list[Suite[Any]] = [Tau2(), Bfcl(), Gym(), LmEval(), Throughput()]
    return [*benchmarks, Conformance(), RequestsSuite(), LogprobsSuite(), RecordedSuite()]
