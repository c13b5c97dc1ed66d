"""Real Switchyard over three stand-in models."""

import subprocess
import sys

import tomli_w

from tests.support.site import ROOT, Standin, listening, wait_for

HOST = ROOT / "pytest_abgate/stacks/switchyard_host.py"
MODELS = ("strong", "weak", "classifier")


class Router:
    def __init__(self, site, **client):
        self.site = site
        self.strong, self.weak, self.classifier = models = [Standin(site, name) for name in MODELS]
        clients = {
            name: {"format": "openai_chat", "base_url": f"{model.serve()}/v1", "max_retries": 0, **client}
            for name, model in zip(MODELS, models, strict=True)
        }
        routed = {"id": "routed", "type": "llm_classifier", "mode": "capability", "base_threshold": 0.5}
        self.routes = {
            "schema_version": 1,
            "llm_clients": clients,
            "targets": {name: {"id": name, "llm_client": name} for name in MODELS},
            "routes": {
                "fixed": {"id": "fixed", "type": "passthrough", "target": "strong"},
                "routed": routed | {f"{name}_target": name for name in MODELS},
            },
        }
        self.file = site.write("routes.toml", tomli_w.dumps(self.routes))

    def arms(self, **keys):
        keys = keys or {"routes": "routes.toml"}
        return {
            "baseline": {"kind": "switchyard", "name": "fixed", "route": "fixed", **keys},
            "candidate": {"kind": "switchyard", "name": "routed", "route": "routed", **keys},
        }

    def serve(self):
        port = self.site.ports.take()
        command = [sys.executable, "-P", HOST, self.file, str(port)]
        self.site.own.append(subprocess.Popen(command, stderr=subprocess.DEVNULL, stdout=subprocess.DEVNULL))
        wait_for(lambda: listening(port))
        return f"http://127.0.0.1:{port}"

    def inject(self):
        self.weak.set(status=500, every=2)
        self.classifier.set(say="It depends.", every=3)

    @property
    def injected(self):
        return {"fallbacks": len(self.weak.requests) // 2, "fail_opens": len(self.classifier.requests) // 3}
