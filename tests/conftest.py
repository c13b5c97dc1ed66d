import contextlib
import gc
from pathlib import Path

import certifi
import huggingface_hub
import psutil
import pytest

pytest.register_assert_rewrite("tests.support.site")

from tests.support.hub import Hub  # noqa: E402
from tests.support.site import ROOT, Site, environment_of  # noqa: E402


def pytest_collection_finish():
    # The garbage collector would otherwise walk all the imports again and again.
    gc.freeze()


@pytest.fixture
def site(tmp_path):
    """Fails the test if anything that it made the product start is still running."""
    site = Site(tmp_path)
    # A site that is offline speaks no TLS, and aiohttp reads every certificate as it is imported. httpx insists on one.
    certificate = site.outside / "one.pem"
    certificate.write_text("".join(certifi.contents().partition("-----END CERTIFICATE-----\n")[:2]))
    site.env["SSL_CERT_FILE"] = str(certificate)
    yield site
    left = site.processes()
    described = [process.name() for process in left]
    site.close()
    for process in left:
        with contextlib.suppress(psutil.Error):
            process.kill()
    assert not described


@pytest.fixture
def in_process(tmp_path, monkeypatch):
    """For a run in the test's own process: folders of its own, and no pause before a probe or a retry."""
    monkeypatch.setenv("ABGATE_LOCK_DIR", str(tmp_path / "locks"))
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.delenv("GITHUB_STEP_SUMMARY", raising=False)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("pytest_abgate.run.episodes._DYING_SECONDS", 0)
    monkeypatch.setattr("pytest_abgate.store.writer._GATHER_SECONDS", 0.01)
    monkeypatch.setattr("pytest_abgate.tap.retries._LONGEST_PAUSE", 0.002)


@pytest.fixture
def night(tmp_path, in_process):
    from tests.support.night import Night

    with Night(tmp_path) as night:
        yield night


@pytest.fixture
def engines(tmp_path, in_process):
    from tests.support.toy_engine import Engines

    with Engines(tmp_path) as engines:
        yield engines


@pytest.fixture(scope="session")
def vllm_venv():
    return environment_of("vllm")


@pytest.fixture(scope="session")
def gym_venv():
    return environment_of("gym")


@pytest.fixture(scope="session")
def shared_data():
    data = ROOT.parent / "shared" / "data"
    if not data.is_dir():
        pytest.skip("the public result files are not beside this checkout, in ../shared/data")
    return data


@pytest.fixture
def hub():
    with Hub() as server:
        yield server
        server.shutdown()


@pytest.fixture(scope="session")
def smollm():
    """The hub's cache, with the tokenizer and chat template of SmolLM2-135M-Instruct in it."""
    try:
        for name in ("tokenizer.json", "tokenizer_config.json"):
            huggingface_hub.hf_hub_download("HuggingFaceTB/SmolLM2-135M-Instruct", name)
    except Exception as error:
        pytest.skip(f"the hub did not give SmolLM2's tokenizer: {error}")
    return Path(huggingface_hub.constants.HF_HUB_CACHE)
