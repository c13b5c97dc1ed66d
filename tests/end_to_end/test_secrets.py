"""Keys reach only their own endpoint, and are never written down."""

import json
import lzma
import re
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from tests.support.site import wait_for

KEYS = {"SIM": "sk-sim/0123456789", "ARM": "arm-0123456789", "OPENAI_API_KEY": "sk-openai-0123456789"}
KEYS["HF_TOKEN"] = "hf_0123456789"


def everything_written(folder):
    files = [path for path in folder.rglob("*") if path.is_file()]
    return b"".join(lzma.decompress(path.read_bytes()) if path.suffix == ".xz" else path.read_bytes() for path in files)


def test_keys_go_only_where_they_belong_and_echoes_are_masked(site):
    site.env |= KEYS
    chatty = ["sh", "-c", 'echo "token: $HF_TOKEN $LITERAL_TOKEN"; exec "$@"', "sh", *site.baseline.arm()["command"]]
    site.quiz(
        checks="checks.py",
        user={"model": "sim", "url": site.user.serve(), "api_key_env": "SIM"},
        baseline={"kind": "command", "command": chatty, "env": {"LITERAL_TOKEN": "literal-0123456789"}},
        candidate={"kind": "url", "url": site.candidate.serve(), "api_key_env": "ARM"},
    )
    site.write("checks.py", "import os\ndef test_careless(): assert os.environ['ARM'] is None")
    site.baseline.set(hold=True)
    site.candidate.set(status=400, body=f"you sent {KEYS['ARM']}", match="retail/1/")
    run = site.start_leg("--tb=line", "--show-capture=no", "-rN")
    wait_for(lambda: site.baseline.requests)
    arguments = " ".join(" ".join(process.cmdline()) for process in site.processes())
    site.baseline.set()
    run.finish()

    assert {each["key"] for each in site.user.everything} == {f"Bearer {KEYS['SIM']}"}
    assert {each["key"] for each in site.candidate.everything} == {f"Bearer {KEYS['ARM']}"}
    assert {each["key"] for each in site.baseline.everything} == {None}
    assert KEYS.keys() & site.baseline.starts[0]["env"].keys() == {"HF_TOKEN"}
    written = everything_written(site.folder)
    assert b"0123456789" not in written + arguments.encode()
    assert b"you sent [redacted]" in written
    assert b"token: [redacted] [redacted]" in written
    assert not re.search(rb"/[0-9a-f]{32}/(agent|user)/", written)


def test_a_key_in_a_good_reply_is_not_quoted_even_in_part(site):
    site.env |= KEYS
    site.quiz(tasks=1, replay_turns=3)
    site.candidate.set(say="</think>" + "." * 95 + KEYS["OPENAI_API_KEY"])
    output = site.run("-rx").output

    assert "reasoning_in_content" in output
    assert b"sk-openai" not in output.encode() + everything_written(site.folder)


def test_a_simulator_at_a_url_never_gets_the_providers_key(site):
    site.env |= KEYS
    site.quiz(tasks=1, user={"model": "gpt-5.2", "url": site.user.serve()})

    assert site.run().code == 0
    assert {each["key"] for each in site.user.everything} == {None}


@pytest.mark.slow
def test_a_simulator_that_speaks_another_protocol_is_reached_through_litellm(site):
    seen = []

    class Anthropic(BaseHTTPRequestHandler):
        def do_POST(self):
            seen.append((self.path, self.headers["x-api-key"]))
            self.rfile.read(int(self.headers["Content-Length"]))
            reply = {"id": "1", "type": "message", "role": "assistant", "model": "claude", "stop_reason": "end_turn"}
            reply |= {"content": [{"type": "text", "text": "Hello."}], "usage": {"input_tokens": 3, "output_tokens": 2}}
            self.send_response(200)
            self.send_header("Content-Type", "application/json")
            self.end_headers()
            self.wfile.write(json.dumps(reply).encode())

    with ThreadingHTTPServer(("127.0.0.1", 0), Anthropic) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        site.env |= KEYS
        url = f"http://127.0.0.1:{server.server_port}"
        site.quiz(tasks=1, user={"model": "anthropic/claude-sonnet-4-5", "url": url, "api_key_env": "SIM"})
        result = site.run()
        server.shutdown()

    assert result.code == 0
    assert set(seen) == {("/v1/messages", KEYS["SIM"])}
    assert site.candidate.requests[0]["request"]["messages"][-1]["content"] == "Hello."


def test_a_task_id_cannot_leave_the_runs_folder(site):
    site.quiz(task_ids=["../../../../escaped", "..", "a/b", "a b", "é" * 300, "$(touch x)"], tasks=0)

    assert site.run().counts == {"passed": 7}
    assert len(list(site.folder.glob("transcripts/candidate/retail/task-*.json"))) == 6
    assert not [path for path in site.path.parent.rglob("*escaped*") if site.folder not in path.parents]
