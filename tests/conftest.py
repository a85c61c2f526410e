import os

os.environ.update(HF_HUB_DISABLE_TELEMETRY="1", DO_NOT_TRACK="1", OPENAI_BASE_URL="unset://endpoint")

import pytest
import torch
from hypothesis import settings

from riley import Riley
from riley.cli import main
from tests import mock_endpoint, tiny

pytest.register_assert_rewrite("tests.reference", "tests.engine_contract", "tests.server_contract")
settings.register_profile("quick", derandomize=True, max_examples=50, deadline=None, database=None)
settings.load_profile("quick")

DEVICES = [
    "cpu",
    pytest.param("cuda", marks=pytest.mark.skipif(not torch.cuda.is_available(), reason="no CUDA device")),
    pytest.param("mps", marks=pytest.mark.skipif(not torch.backends.mps.is_available(), reason="no MPS device")),
]


@pytest.fixture(params=DEVICES)
def device(request):
    return torch.device(request.param)


@pytest.fixture(scope="session")
def module_folder(tmp_path_factory):
    return tiny.save(tmp_path_factory.mktemp("tiny"))[1]


@pytest.fixture(scope="session")
def base_folder(module_folder):
    return module_folder.parent / "base"


@pytest.fixture(scope="session")
def encoder_folder(tmp_path_factory):
    return tiny.save_encoder(tmp_path_factory.mktemp("encoder"))


@pytest.fixture
def endpoint(monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", mock_endpoint.KEY)
    with mock_endpoint.running() as server:
        monkeypatch.setenv("OPENAI_BASE_URL", server.url)
        yield server


@pytest.fixture
def fresh_accelerate():
    from accelerate.state import AcceleratorState

    yield
    AcceleratorState._reset_state(reset_partial_state=True)


@pytest.fixture(scope="session")
def model(module_folder):
    return Riley.from_pretrained(module_folder, device="cpu")


@pytest.fixture
def cli(capsys):
    """Runs the command in this process, and returns its exit status, output and errors."""

    def run(*arguments):
        capsys.readouterr()
        try:
            main([str(argument) for argument in arguments])
            status = 0
        except SystemExit as stop:
            status = stop.code
        return status, *capsys.readouterr()

    return run


@pytest.fixture
def refusal(cli):
    """Runs a command that must fail in one line, and returns the line."""

    def run(*arguments):
        status, out, err = cli(*arguments)
        assert status != 0
        assert out == ""
        assert len(err.splitlines()) == 1, err
        return err

    return run
