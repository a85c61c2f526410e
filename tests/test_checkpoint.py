import hashlib
import json
import os
import shutil

import pytest
import torch
from safetensors.torch import load_file, save_file

from riley import RileyError
from riley.checkpoint import CONFIG_FILE, WEIGHTS_FILE, find_module, load_module, save_module, weights_hash
from tests import tiny

BANKS = "layers.2.banks"


@pytest.fixture
def folder(module_folder, tmp_path):
    return shutil.copytree(module_folder, tmp_path / "module")


def test_the_hash_of_the_tensors_is_that_of_the_file(folder):
    tensors = dict(reversed(load_module(folder).state_dict().items()))
    assert sorted(path.name for path in folder.iterdir()) == [CONFIG_FILE, WEIGHTS_FILE]
    assert weights_hash(tensors) == hashlib.sha256((folder / WEIGHTS_FILE).read_bytes()).hexdigest()


@pytest.mark.parametrize("name", [CONFIG_FILE, WEIGHTS_FILE])
@pytest.mark.parametrize("share", [0, 0.001, 0.5, 0.99])
def test_a_truncated_file_is_refused(folder, name, share):
    os.truncate(folder / name, int((folder / name).stat().st_size * share))
    with pytest.raises(RileyError, match=f"{name}: truncated"):
        load_module(folder)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"format_version": 2, "new_key": 1}, "format version 2 is newer"),
        ({"format_version": None}, "no valid format_version"),
        ({"caps": 1}, "unknown key 'caps'"),
        ({"neurons": 8}, "has shape"),
        ({"num_hidden_layers": 3}, "layers must rise"),
        ({"dials": [{"name": "a"}, {"name": "A"}]}, "dial 'a' is given twice"),
    ],
)
def test_a_bad_config_is_refused(folder, change, message):
    (folder / CONFIG_FILE).write_text(json.dumps({**json.loads((folder / CONFIG_FILE).read_text()), **change}))
    with pytest.raises(RileyError, match=message):
        load_module(folder)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda tensors: tensors.pop(BANKS), "is missing"),
        (lambda tensors: tensors.update(extra=torch.zeros(1)), "no part of this module"),
        (lambda tensors: tensors[BANKS][0, 0].fill_(torch.nan), "holds NaN"),
        (lambda tensors: tensors[BANKS].mul_(1e25), "weight beyond"),
        (lambda tensors: tensors.update({BANKS: tensors[BANKS].int()}), "not floating-point"),
    ],
)
def test_bad_tensors_are_refused(folder, change, message):
    tensors = {name: tensor.clone() for name, tensor in load_file(folder / WEIGHTS_FILE).items()}
    change(tensors)
    save_file(tensors, folder / WEIGHTS_FILE)
    with pytest.raises(RileyError, match=message):
        load_module(folder)


def test_a_failed_save_leaves_the_old_module_whole(folder, monkeypatch):
    before = {path.name: path.read_bytes() for path in folder.iterdir()}
    retrained = tiny.random_neurons(load_module(folder).config, seed=5)

    def full_disk(descriptor):
        raise OSError("No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", full_disk)
        with pytest.raises(OSError, match="No space"):
            save_module(retrained, folder)
    assert {path.name: path.read_bytes() for path in folder.iterdir()} == before
    save_module(retrained, folder)
    assert weights_hash(load_module(folder).state_dict()) == weights_hash(retrained.state_dict())


def test_another_module_is_not_overwritten(folder):
    with pytest.raises(RileyError, match="holds a different module"):
        save_module(tiny.random_neurons(tiny.module_config(tiny.make_base().config, layers=[3])), folder)


def test_finding_a_module_says_what_to_do(folder):
    with pytest.raises(RileyError, match="riley train sft --config qwen3-8b"):
        find_module("qwen3-8b")
    with pytest.raises(RileyError, match="did you mean 'smollm2-360m'"):
        find_module("smollm-360m")
    with pytest.raises(RileyError, match=f"did you mean {folder}"):
        find_module(folder.parent)
