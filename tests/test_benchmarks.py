import importlib
import pkgutil

import pytest

import benchmarks
from benchmarks import cross_check


@pytest.mark.parametrize("name", [module.name for module in pkgutil.iter_modules(benchmarks.__path__)])
def test_each_benchmark_still_imports_and_says_what_it_measures(name):
    assert importlib.import_module(f"benchmarks.{name}").__doc__


@pytest.mark.heavy
def test_the_bare_sender_gets_every_recorded_turn_answered(site, smollm):
    recording = cross_check.record(site, "--leg-smoke")
    prompt_lengths = cross_check.write_turns(recording, site.path / "turns.jsonl")

    assert len(prompt_lengths) > 3
    assert cross_check.bare(site, recording).output.endswith(f"{len(prompt_lengths)} turns were answered\n")
