"""Which line of a server's log is quoted when it fails."""

import json

import pytest

from pytest_abgate.host.logs import explained, fatal_line, remedy_for, saying_whose_flag


def test_a_setting_that_vllm_refuses_is_quoted_and_not_the_count_of_its_errors(tmp_path):
    refusal = "Value error, --mamba-block-size can only be set with --enable-prefix-caching"
    lines = ["pydantic_core._pydantic_core.ValidationError: 1 validation error for VllmConfig", f"  {refusal}", "bye"]
    (tmp_path / "log").write_text("".join(f"(APIServer pid=7) {line}\n" for line in lines))

    assert fatal_line(tmp_path / "log") == refusal


def test_what_kept_an_application_from_starting_is_quoted_and_not_the_servers_last_word(tmp_path):
    cause = "ImportError: this model needs another package"
    (tmp_path / "log").write_text(f"{cause}\n\n[2026-01-01 00:00:00] ERROR:    Application startup failed. Exiting.\n")

    assert fatal_line(tmp_path / "log") == cause


def test_a_crash_of_our_scripted_engine_is_named_as_our_limit():
    line = "AttributeError: 'ScriptedExecutor' object has no attribute 'warm_up'"

    assert "a limit of our scripted engine, and no failure of that program" in str(explained(line, line))


@pytest.mark.parametrize(("typed", "told_to_remove"), [("--old_flag 1", True), ("--old-flag-2", False), ("", False)])
def test_only_a_flag_that_the_user_gave_is_to_be_removed(typed, told_to_remove):
    line = saying_whose_flag("error: unrecognized arguments: --old-flag", json.dumps({"engine_args": typed.split()}))

    assert ("remove it" in str(explained(line, line))) == told_to_remove


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("sglang: error: unrecognized arguments: --enable-ep-moe", "the flag --enable-ep-moe is unknown"),
        ("torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 2.00 GiB", "out of memory"),
        ("FileNotFoundError: [Errno 2] No such file or directory: 'ninja'", "ninja is missing"),
        ("huggingface_hub.errors.GatedRepoError: 401 Client Error.", "the model is gated"),
        ("OSError: [Errno 98] Address already in use", "a port is in use"),
    ],
)
def test_a_known_failure_is_found_behind_its_echo_and_has_a_remedy(tmp_path, line, cause):
    (tmp_path / "log").write_text(f"loading\n{line}\nRuntimeError: a worker died\nbye\n")

    assert remedy_for(fatal_line(tmp_path / "log")).cause == cause
