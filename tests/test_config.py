import pytest

from riley import RileyError
from riley.config import load_config, preset_names


@pytest.mark.parametrize("name", preset_names())
def test_every_preset_has_the_eight_dials(name):
    assert len(load_config(name).dials) == 8


def test_qwen3_does_not_think():
    assert load_config("qwen3-8b").chat_template_kwargs["enable_thinking"] is False


def test_overrides_join_the_files_own_settings(tmp_path):
    (tmp_path / "run.yaml").write_bytes("\ufeffbase: é\r\nsft:\r\n  stage1: {learning_rate: 1e-3}\r\n".encode())
    config = load_config(tmp_path / "run.yaml", {"sft.stage1.epochs": "3", "sft.max_steps": 2})
    assert (config.base, config.sft.max_steps) == ("é", 2)
    assert (config.sft.stage1.learning_rate, config.sft.stage1.epochs) == (0.001, 3)


def test_dials_from_a_file_and_an_empty_section(tmp_path):
    (tmp_path / "dials.yaml").write_text("- name: terse")
    (tmp_path / "run.yaml").write_text(f"dials: {tmp_path / 'dials.yaml'}\nsft:\n#  max_steps: 2\n")
    config = load_config(tmp_path / "run.yaml", {"sft.batch_size": 2})
    assert ([dial.name for dial in config.dials], config.sft.batch_size) == (["terse"], 2)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("base: a\nsft: {epoch: 2}", "unknown key 'sft.epoch'"),
        ("base: a\nseed: 1\nseed: 2", "line 3: key 'seed' is given twice"),
        ("base: a\nmodule: {cap: .nan}", "module.cap"),
        ("base: a\ndials: [{name: warm}, {name: Warm}]", "dial 'warm' is given twice"),
        ("base: a\ndials: [{name: neutral}]", "no dial can have that name"),
        ("base: a\ndials: emotion", "did you mean 'emotions'"),
        ("seed: 2027-13-45", "not valid YAML"),
        ("base: [", "not valid YAML"),
        ("", "key: value"),
    ],
)
def test_a_bad_config_is_refused(tmp_path, text, message):
    (tmp_path / "run.yaml").write_text(text)
    with pytest.raises(RileyError, match=f"run.yaml: .*{message}"):
        load_config(tmp_path / "run.yaml")
