import pytest

from tests.engine_contract import EngineContract
from tests.vllm.harness import start


@pytest.mark.v2
class TestVllmEngine(EngineContract):
    @pytest.fixture(scope="class")
    @classmethod
    def engine(cls, oracle):
        # With room for whole prompts: the CPU wheel's own runner crashes when it chunks a seeded request.
        return start(oracle.folder)
