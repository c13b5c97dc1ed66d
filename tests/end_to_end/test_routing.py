"""Real Switchyard, and the accounting of any arm."""

import sys

import pytest

from tests.support.router import HOST, Router
from tests.support.site import lines_of, wait_for

PRICES = {
    "strong": {"input": 2, "output": 8},
    "weak": {"input": 1, "output": 1},
    "classifier": {"input": 0.5, "output": 0},
}
KEY = "sk-upstream-4f9a8b7c6d5e"


@pytest.mark.slow
def test_recovered_errors_are_counted_exactly_and_block_nothing(site):
    router = Router(site, api_key_env="UPSTREAM")
    site.env["UPSTREAM"] = KEY
    router.inject()
    site.quiz(tasks=12, prices=PRICES, **router.arms())
    result = site.run()
    fixed, routed = site.summary["baseline"], site.summary["candidate"]
    counts = {row["arm"]: row["routing"] for row in lines_of(site.folder / "router.jsonl")}["candidate"]

    assert (result.code, site.summary["verdict"]["state"]) == (0, "inconclusive")
    assert min(router.injected.values()) > 0
    assert {name: routed["router"][name] for name in router.injected} == router.injected
    assert (routed["router"]["classifier_calls"], sum(routed["router"]["models"].values())) == (36, 36)
    assert fixed["router"]["models"] == {"strong": 36}
    tokens = routed["tokens"]
    assert (
        tokens["total"] == tokens["prompt"] + tokens["completion"] + tokens["classifier"] > routed["router"]["tokens"]
    )
    assert "disagree" not in str(site.summary["verdict"]["findings"])
    used = counts["models"] | counts["classifiers"]
    dollars = sum(
        used[name]["prompt"] * each["input"] + used[name]["completion"] * each["output"]
        for name, each in PRICES.items()
    )
    assert routed["cost"]["per_solved"] == pytest.approx(dollars / 1e6 / 12)
    assert 0 < routed["latency"]["median"] <= routed["latency"]["p95"]
    assert "tokens are not dollars" in (site.folder / "summary.md").read_text()
    assert [each["version"] for each in routed["programs"]] == ["0.3.0"]
    assert len(routed["hashes"]["routes"]) == 64
    assert {each["key"] for each in router.strong.everything} == {f"Bearer {KEY}"}
    assert not [
        path
        for path in site.path.parent.rglob("*")
        if path.is_file() and "outside" not in path.parts and KEY.encode() in path.read_bytes()
    ]

    router.file.write_text(router.file.read_text().replace("0.5", "0.6"))
    refused = site.run("--leg-resume")
    assert (refused.code, "base_threshold was 0.5 and is now 0.6" in refused.output) == (4, True)


def test_arms_attached_to_one_proxy_take_turns_and_missing_usage_is_unknown(site):
    router = Router(site)
    router.weak.set(fault="no_usage")
    site.quiz(tasks=6, prices=PRICES, **router.arms(url=router.serve()))
    result = site.run()
    fixed, routed = site.summary["baseline"], site.summary["candidate"]

    assert (result.code, "they take turns" in result.output) == (0, True)
    assert (fixed["router"]["models"], fixed["tokens"]["classifier"]) == ({"strong": 18}, 0)
    assert fixed["tokens"]["total"] == fixed["router"]["tokens"]
    assert routed["router"]["models"]["weak"] > 0
    assert (routed["tokens"]["total"], routed["cost"]["total"]) == (None, None)
    assert [each["version"] for each in routed["programs"]] == ["0.3.0"]


def test_errors_that_the_router_retries_away_are_counted(site):
    router = Router(site, max_retries=2)
    router.strong.set(status=500, every=2, times=2)
    site.quiz(tasks=1, baseline={"kind": "scripted"}, candidate=router.arms(url=router.serve())["baseline"])
    result = site.run()
    counted = site.summary["candidate"]["router"]

    assert (result.code, counted["errors"], counted["retried"], counted["fallbacks"]) == (0, 2, 2, 0)
    assert "2 calls succeeded on a retry" in str(site.summary["verdict"]["findings"])


def test_another_client_of_the_proxy_is_flagged(site):
    router = Router(site)
    url = router.serve()
    site.quiz(**router.arms(url=url) | {"baseline": {"kind": "url", "url": url, "model": "fixed"}})
    router.strong.set(hold=True)
    router.classifier.set(hold=True)
    run = site.start_leg("-v")
    wait_for(lambda: router.strong.held and router.classifier.held)
    router.strong.set()
    wait_for(lambda: site.scored("baseline"))
    router.classifier.set()

    assert "routed's totals disagree: the replies hold" in run.finish().output


@pytest.mark.parametrize("death", [{"status": 500}, {"hold": True}])
def test_one_dead_model_is_an_outage_although_another_answers_the_probe(site, death):
    router = Router(site)
    router.classifier.set(**death)
    site.quiz(quick=True, tasks=1, **router.arms(routes=router.routes))
    run = site.start_leg()
    if "hold" in death:
        for attempt in (1, 2, 3):
            wait_for(lambda: site.scored("baseline") and len(router.classifier.held) == attempt)  # noqa: B023
            site.skip_time(300)
    result = run.finish()

    assert (result.code, site.scored("candidate")) == (1, [])
    assert "a model behind the router gave no answer" in site.summary["incomplete"]["routed"]


@pytest.mark.slow
def test_an_endpoint_that_dies_behind_the_router_stops_the_run(site):
    router = Router(site)
    router.strong.set(exit=1, after=4)
    site.quiz(quick=True, tasks=30, concurrency=2, **router.arms())
    result = site.run()

    assert (result.code, site.summary["verdict"]["state"]) == (1, "incomplete")
    assert "a known-good request gives HTTP 502" in result.output
    assert {each["reward"] for each in site.scored()} <= {1}


@pytest.mark.slow
def test_a_checkout_is_built_and_bound_to_loopback(site):
    router = Router(site)
    cargo = site.write(
        "bin/cargo",
        f'#!/bin/sh\necho "$@" > {site.outside}/cargo\nshift 8\nexec {sys.executable} -P {HOST} "$1" "$5"\n',
    )
    cargo.chmod(0o755)
    site.env["PATH"] += f":{cargo.parent}"
    site.quiz(tasks=1, venv=".", **router.arms(routes="routes.toml", checkout="src"))

    assert site.run().code == 0
    asked = (site.outside / "cargo").read_text()
    assert f"--manifest-path {site.path}/src/Cargo.toml -p switchyard-server -- --config" in asked
    assert "--host 127.0.0.1" in asked
    assert site.summary["candidate"]["programs"][0]["version"] == "0.3.0"


@pytest.mark.parametrize(
    ("keys", "complaint"),
    [
        ({"route": "ruted", "routes": {"routes": {"a": {"id": "routed"}}}}, 'Did you mean "routed"'),
        ({"route": "routed", "routes": "absent.toml"}, "candidate.routes names absent.toml: cannot be read"),
        ({"route": "routed"}, "candidate needs routes"),
        ({"route": "a", "routes": {"llm_clients": {"up": {"api_key": KEY}}}}, "llm_clients.up.api_key"),
        ({"route": "a", "routes": {"llm_clients": {"up": {"base_url": f"http://me:{KEY}@host"}}}}, "up.base_url"),
        (
            {"route": "a", "routes": {"llm_clients": {"up": {"extra_headers": {"X-Api-Key": KEY}}}}},
            "Use its api_key_env",
        ),
    ],
)
def test_unusable_routes_are_refused(site, keys, complaint):
    site.leg(baseline={"kind": "scripted"}, candidate={"kind": "switchyard", **keys})
    result = site.abgate_in_process("legs", "night")

    assert (result.code, complaint in result.output, KEY in result.output) == (4, True, False)


def test_list_prices_apply_to_a_hosted_model_and_not_to_ones_own(site):
    site.quiz(model="gpt-4.1", candidate={"kind": "url", "url": site.candidate.serve()})
    site.run()
    own, hosted = site.summary["baseline"], site.summary["candidate"]

    assert own["cost"]["total"] is None
    assert hosted["cost"]["prices"] == "list"
    assert hosted["cost"]["total"] == pytest.approx(
        (2 * hosted["tokens"]["prompt"] + 8 * hosted["tokens"]["completion"]) / 1e6
    )


@pytest.mark.slow
def test_a_url_arm_and_a_router_become_ready_on_a_model_that_refuses_max_tokens(site):
    router = Router(site)
    for model in (router.strong, site.baseline):
        model.set(refuses="max_tokens")
    site.quiz(baseline={"kind": "url", "url": site.baseline.serve()}, candidate=router.arms()["baseline"], tasks=1)

    assert site.run().counts == {"passed": 2}


@pytest.mark.slow
def test_max_cost_counts_each_of_a_router_s_models_and_its_classifier(site):
    site.quiz(tasks=4, prices=PRICES, max_cost=100, **Router(site).arms())
    site.run()
    charges = lines_of(site.folder / "charges.jsonl")
    dollars = sum(
        each["prompt"] * PRICES[each["model"]]["input"] + each["completion"] * PRICES[each["model"]]["output"]
        for each in charges
    )
    reported = sum(site.summary[role]["cost"]["per_solved"] * 4 for role in ("baseline", "candidate"))

    assert {each["model"] for each in charges} == PRICES.keys()
    assert dollars / 1e6 == pytest.approx(reported, rel=0.01)
