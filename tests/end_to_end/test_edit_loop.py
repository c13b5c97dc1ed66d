"""Working on a gateway: one in front of our engine, a rebuild of the same version, and the manual's two recipes."""

import re
import shlex
import subprocess

import pytest

from tests.support.site import BIN, ROOT, alive
from tests.support.stacks import arm

LEG = {"suite": "conformance", "model": "scripted-qwen", "domains": "shapes"}
PLAIN = ("-k", "one-call-whole or no-call-whole")
GOOD, BAD = "qwen_xml", "kimik2"


def gateway(parser):
    """A build of SMG that always takes this parser. All builds have the same version."""
    return f'#!/bin/sh\nexec {BIN / "smg"} "$@" --tool-call-parser {parser}\n'


def build(site, text, path="target/smg"):
    draft = site.write(f"{path}.new", text)
    draft.chmod(0o755)
    draft.replace(site.path / path)


@pytest.mark.slow
def test_a_command_stands_in_front_of_the_engine_that_we_start(site):
    command = "smg launch --worker-urls http://127.0.0.1:{engine_port} --host 127.0.0.1 --port {port} "
    command += "--prometheus-host 127.0.0.1 --prometheus-port {spare_port}"
    site.leg(**LEG, candidate={"kind": "command", "engine": "scripted", "command": command, "ready_path": "/readiness"})
    result = site.run(*PLAIN, "--leg-gate")

    assert (result.code, result.counts["passed"]) == (0, 3)
    assert [each["name"] for each in site.summary["candidate"]["programs"]] == ["scripted", "command"]


@pytest.mark.slow
def test_a_resume_refuses_a_rebuild_of_the_same_version_unless_the_old_build_is_unknown(site):
    build(site, gateway(GOOD))
    site.leg(**LEG, candidate=arm("smg") | {"gateway_command": "./target/smg"})
    site.run(*PLAIN)
    build(site, gateway(BAD))
    refused = site.run(*PLAIN, "--leg-resume")
    manifest = site.folder / "manifest.json"
    manifest.write_text(re.sub(r',\s*"build": *"\w+"', "", manifest.read_text()))

    assert (refused.code, "the candidate's smg has been rebuilt" in refused.output) == (4, True)
    assert site.run(*PLAIN, "--leg-resume").code == 0


@pytest.mark.slow
def test_up_restarts_only_a_rebuilt_gateway_and_outlives_a_build_that_cannot_start(site):
    build(site, gateway(GOOD))
    site.leg(**LEG, baseline={"kind": "scripted"}, candidate=arm("smg") | {"gateway_command": "./target/smg"})
    holder = site.start("abgate", "up", "night")
    holder.wait_for_output("now attaches")
    worker = site.find_all("grpc_worker")[-1].pid
    results = []
    for number, text in enumerate([gateway(BAD), "#!/bin/sh\necho 'error: no such thing' >&2\n", gateway(GOOD)]):
        build(site, text)
        results.append(site.run(*PLAIN, "--leg-gate", f"--leg-dir=run-{number}"))
    was_kept = alive(worker)
    holder.process.terminate()

    assert (holder.finish().code, was_kept) == (0, True)
    assert "verdict: regression" in results[0].output
    assert "error: no such thing" in results[1].output
    assert (results[2].code, "attached to the arms" in results[2].output) == (0, True)


def recipe(heading):
    """The commands that the manual gives under a heading."""
    return (
        (ROOT / "docs/how-to/gate-pull-requests.md")
        .read_text()
        .partition(heading)[2]
        .partition("```sh\n")[2]
        .partition("```")[0]
    )


def shell(site, script):
    # Both builds fail the second of these tests, which must not matter.
    sample = shlex.join(["-k", "one-call-whole or unclosed-think-whole"])
    environment = site.env | {"PATH": f"{BIN}:{site.env['PATH']}", "PYTEST_ADDOPTS": sample}
    return subprocess.run(["sh", "-ec", script], cwd=site.path, env=environment, capture_output=True, text=True)


@pytest.fixture
def repository(site):
    """A gateway's repository, whose third commit of five brings a defect."""
    site.write(
        "legs.toml",
        (ROOT / "docs/how-to/gate-pull-requests.md").read_text().partition("```toml\n")[2].partition("```")[0],
    )
    site.write("Makefile", "smg:\n\tmkdir -p target && sh -n smg.sh && install smg.sh target/smg\n")
    site.env |= {f"GIT_{who}_{what}": "test" for who in ("AUTHOR", "COMMITTER") for what in ("NAME", "EMAIL")}
    shell(site, "git init -q")
    for number, text in enumerate([gateway(GOOD), gateway(GOOD), gateway(BAD), gateway(BAD), gateway(BAD)], start=1):
        site.write("smg.sh", f"{text}# {number}\n")
        shell(site, f"git add Makefile smg.sh && git commit -qm 'Change {number}' && git tag v{number}")
    return site


@pytest.mark.slow
@pytest.mark.parametrize(("old", "new", "code"), [(GOOD, GOOD, 0), (GOOD, BAD, 1)])
def test_the_pull_request_gate_fails_only_a_defect_that_the_main_branch_lacks(repository, old, new, code):
    build(repository, gateway(old), "good/smg")
    build(repository, gateway(new))

    assert shell(repository, recipe("## The pull-request gate")).returncode == code


@pytest.mark.slow
def test_git_bisect_finds_the_commit_that_brought_a_defect(repository):
    build(repository, gateway(GOOD), "good/smg")
    printed = shell(repository, recipe("## Finding the commit").replace("v1.12.0", "v1")).stdout

    assert re.search(r"is the first bad commit.*Change 3", printed, re.DOTALL)
