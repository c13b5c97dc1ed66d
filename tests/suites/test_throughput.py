"""Which runs of the load generator measure a speed."""

from pytest_abgate.suites.throughput.suite import unfit


def test_replies_that_stop_early_are_no_speed():
    run = {"num_prompts": 20, "completed": 19, "total_output_tokens": 19 * 100}

    assert unfit(run, 100, None) is None
    assert "does not obey ignore_eos" in unfit(run, 1024, None)
