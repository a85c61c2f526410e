import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import torch
from huggingface_hub import HfApi, ModelCard, RepoUrl
from hypothesis import given
from hypothesis import strategies as st

from riley import Riley, RileyError
from riley.attention import PackedLayout
from riley.base.packing import PackedLinear, pack_weights
from riley.checkpoint import save_module
from riley.config import Sampling
from riley.engines.cached import generate_cached
from riley.engines.protocol import Continuation, Request
from riley.prompts import TextStream
from riley.state import Dial
from riley.steered import Steering
from riley.store import open_store
from tests import reference, tiny

PROBE = [Continuation("Hello", "joy=0.7", "A reply of some length.")]


def test_a_zero_state_is_the_base_model(model):
    prompt = model.engine.chat.encode_prompt([{"role": "user", "content": "Hello"}], 20)
    expected = tiny.make_base().generate(torch.tensor([prompt]), max_new_tokens=20, do_sample=False)[0, len(prompt) :]
    model.chat("Hello", {"joy": 1}, max_new_tokens=5)
    [reply] = model.engine.generate([Request("Hello", {"joy": 0}, Sampling(max_new_tokens=20, temperature=0))])
    assert reply.token_ids == expected.tolist()


@pytest.mark.parametrize("loaded", [True, False], ids=["passed-in", "loaded-by-riley"])
@torch.no_grad()
def test_zero_state_logits_are_the_bases_bit_for_bit(tmp_path, loaded):
    """Wide enough that packed weights sum in another order, so a base that Riley loads is compared packed too."""
    base, module = tiny.save(tmp_path, hidden_size=576, intermediate_size=1536)
    engine = Riley.from_pretrained(module, base=base if loaded else None, device="cpu").engine
    if not loaded:
        pack_weights(base)
    tokens, layout = torch.arange(5, 45), PackedLayout([range(40)], [40], torch.device("cpu"))
    logits = engine.model.logits(tokens, layout.positions_T, layout, Steering(engine.neurons, torch.zeros(40, 10)))
    assert logits.equal(base(tokens[None]).logits[0])


def test_cached_replies_are_not_those_of_another_template(module_folder):
    tokenizer = tiny.make_tokenizer()
    tokenizer.chat_template = tiny.TEMPLATE.replace("{{ m.role }}", "{{ m.role | replace('system', 'rules') }}")
    first, second = (Riley.from_pretrained(module_folder, tokenizer=t).engine for t in (None, tokenizer))
    messages = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "Hi"}]
    requests = [Request(messages, None, Sampling(max_new_tokens=3, temperature=0))]
    with open_store(None) as store:
        assert generate_cached(first, requests, store, "") != generate_cached(second, requests, store, "")


def test_chat_stream_and_generate_give_the_same_reply(model):
    options = {"max_new_tokens": 40, "seed": 7}
    reply = model.chat("Hello", {"Joy": 0.8}, **options)
    pieces = list(
        model.stream([{"role": "user", "content": [{"type": "text", "text": "Hello"}]}], "joy=0.8", **options)
    )
    first, second = model.generate(["Hello", "Hello"], {"joy": 0.8}, **options)

    assert reply == "".join(pieces) == first != second
    assert len(pieces) > 1
    assert second == model.chat("Hello", {"joy": 0.8}, max_new_tokens=40, seed=8)
    assert reply != model.chat("Hello", **options)
    assert model.generate([], []) == []


@given(st.lists(st.integers(3, 258), min_size=1, max_size=12) | st.text(min_size=1, max_size=8))
def test_streamed_pieces_join_to_the_whole_text(model, reply):
    chat = model.engine.chat
    tokens = chat.encode_reply(reply) if isinstance(reply, str) else reply
    stream = TextStream(chat)
    pieces = [stream.push(token, last=index == len(tokens)) for index, token in enumerate(tokens, 1)]
    assert "".join(pieces) == chat.decode(tokens)


def test_threads_do_not_see_each_others_state(module_folder):
    engine = Riley.from_pretrained(module_folder).engine
    requests = [Request("Hello", e, Sampling(max_new_tokens=6, temperature=0)) for e in ("joy=1", "sadness=1")]
    alone = [next(engine.generate([request])) for request in requests]
    # Both threads wait for each other between every read and write of the neurons.
    barrier = threading.Barrier(2, timeout=60)

    def meet(*_):
        barrier.wait()

    for layer in engine.model.decoder.layers:
        layer.mlp.act_fn.register_forward_hook(meet)
    with ThreadPoolExecutor(2) as pool:
        together = list(pool.map(lambda request: next(engine.generate([request])), requests))

    assert reference.gap(alone[0].logprobs, alone[1].logprobs) > reference.AGREE
    for first, second in zip(alone, together, strict=True):
        assert reference.gap(first.logprobs, second.logprobs) < 1e-5


def test_the_template_arguments_and_a_final_assistant_message(tmp_path, base_folder):
    config = tiny.module_config(
        tiny.make_base().config, base_model=str(base_folder), chat_template_kwargs={"opening": "<no thinking>"}
    )
    save_module(tiny.random_neurons(config), tmp_path)
    chat = Riley.from_pretrained(tmp_path).engine.chat
    question = [{"role": "user", "content": "Hi"}]

    assert chat.tokenizer.decode(chat.encode_prompt(question, 1)).endswith("assistant\n<no thinking>")
    started = chat.encode_prompt([*question, {"role": "assistant", "content": "Well,"}], 1)
    assert chat.tokenizer.decode(started).endswith("assistant\nWell,")
    assert chat.tokenizer.decode(chat.encode_reply("Yes")) == "Yes<|end|>"
    assert chat.stop_ids == {0, 2}


def test_a_module_may_have_other_dials(tmp_path, base_folder):
    dials = [Dial(name="Formal"), Dial(name="terse")]
    config = tiny.module_config(tiny.make_base().config, base_model=str(base_folder), dials=dials)
    save_module(tiny.random_neurons(config), tmp_path)
    model = Riley.from_pretrained(tmp_path)

    assert model.dials == ["Formal", "terse"]
    assert len(set(model.generate(["Hi", "Hi"], [{"formal": 1}, None], temperature=0, max_new_tokens=12))) == 2
    with pytest.raises(RileyError, match="the dials are Formal, terse"):
        model.chat("Hi", {"joy": 1})


def test_a_loaded_or_fine_tuned_base(module_folder, model):
    from peft import LoraConfig, get_peft_model

    [expected] = model.engine.score(PROBE)
    assert (
        reference.gap(Riley.from_pretrained(module_folder, base=tiny.make_base()).engine.score(PROBE)[0], expected)
        < 1e-5
    )

    tuned = get_peft_model(tiny.make_base(), LoraConfig(target_modules=["up_proj"], init_lora_weights=False))
    [adapted] = Riley.from_pretrained(module_folder, base=tuned).engine.score(PROBE)
    [merged] = Riley.from_pretrained(module_folder, base=tuned.merge_and_unload()).engine.score(PROBE)
    assert reference.gap(adapted, merged) < reference.AGREE < reference.gap(adapted, expected)


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::UserWarning")
def test_a_quantised_base(module_folder, model):
    quantised = torch.ao.quantization.quantize_dynamic(tiny.make_base(), {torch.nn.Linear})
    engine = Riley.from_pretrained(module_folder, base=quantised).engine
    [found], [steered] = engine.score(PROBE), model.engine.score(PROBE)
    [unsteered] = model.engine.score([Continuation("Hello", None, PROBE[0].reply)])
    assert 0 < reference.gap(found, steered) < reference.gap(found, unsteered) / 2


@pytest.mark.skipif(torch.backends.cpu.get_cpu_capability()[:3] != "AVX", reason="packing is for x86")
def test_weights_are_packed_on_a_cpu(model):
    assert isinstance(model.engine.model.decoder.layers[0].mlp.up_proj, PackedLinear)


def test_a_saved_module_gives_equal_scores_in_a_new_process(model, tmp_path):
    model.save_pretrained(tmp_path / "copy")
    code = (
        "import sys; from riley import Riley; from riley.engines.protocol import Continuation; "
        f"print(Riley.from_pretrained(sys.argv[1], device='cpu').engine.score({PROBE!r}))"
    )
    printed = subprocess.check_output([sys.executable, "-c", code, tmp_path / "copy"], text=True)
    assert printed.strip() == str(model.engine.score(PROBE))


def test_push_to_hub_commits_a_module_that_loads(model, monkeypatch):
    """No hub takes uploads in a test, so the client's three requests are answered here."""
    seen = {}

    def create_repo(self, repo_id, private, exist_ok):
        seen["private"] = private
        return RepoUrl(f"https://huggingface.co/someone/{repo_id}")

    def upload_folder(self, repo_id, folder_path, commit_message):
        seen["repo"] = repo_id
        seen["scores"] = Riley.from_pretrained(folder_path, device="cpu").engine.score(PROBE)
        seen["card"] = ModelCard.load(Path(folder_path, "README.md"))

    monkeypatch.setattr(HfApi, "create_repo", create_repo)
    monkeypatch.setattr(HfApi, "file_exists", lambda *_: False)
    monkeypatch.setattr(HfApi, "upload_folder", upload_folder)

    assert model.push_to_hub("dials") == "https://huggingface.co/someone/dials"
    assert (seen["repo"], seen["private"], seen["scores"]) == ("someone/dials", True, model.engine.score(PROBE))
    assert seen["card"].data.library_name == "riley"
    assert "anxiety" in seen["card"].text


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda m: m.chat([]), "conversation is empty"),
        (lambda m: m.chat("  "), "conversation is empty"),
        (lambda m: m.chat([{"role": "system", "content": "Be kind"}, {"role": "user", "content": ""}]), "is empty"),
        (lambda m: m.chat([{"role": "human", "content": "Hi"}]), "message 1: 'role' must be one of"),
        (lambda m: m.chat([{"role": "user", "content": [{"type": "image_url"}]}]), "only text parts"),
        (lambda m: m.chat(["Hi"]), "expected an object"),
        (lambda m: m.chat("\ud800"), "not valid Unicode"),
        (lambda m: m.chat("x" * 2000), "too long for the model's context of 1024"),
        (lambda m: m.chat("x" * 10**7), "characters, is longer than"),
        (lambda m: m.chat("x" * 900), "there is room for 105 new tokens"),
        (lambda m: m.chat("Hi", max_new_tokens=0), "max_new_tokens: .* greater than 0"),
        (lambda m: m.chat("Hi", temperature=float("nan")), "temperature"),
        (lambda m: m.chat("Hi", top_p=0), "top_p"),
        (lambda m: m.stream("Hi", {"joy": 2}), "from 0 to 1"),
        (lambda m: m.generate("Hi"), "list of conversations"),
        (lambda m: m.generate(None), "list of conversations"),
        (lambda m: m.generate(["a"], 0.5), "must map dial names"),
        (lambda m: m.generate(["a", "b"], [None]), "2 conversations but 1 emotions"),
        (lambda m: m.generate(["a", "b"], [None, {"joy": 2}]), "conversation 2 of 2: dial 'joy'"),
    ],
)
def test_bad_calls_are_refused(model, call, message):
    with pytest.raises(RileyError, match=message):
        call(model)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"base": tiny.make_base(num_hidden_layers=6)}, r"wrong shape \(llama, 6 layers"),
        ({"base": tiny.make_base("qwen3")}, r"wrong shape \(qwen3"),
        ({"base": tiny.make_base().model}, "causal language model"),
        ({"base": tiny.make_base(), "dtype": "bfloat16"}, "convert it first"),
        ({"base": "./nowhere"}, "no such folder"),
        ({"device": "gpu"}, "unknown device"),
        ({"device": "cuda:99"}, "no device cuda:99"),
        ({"dtype": "int8"}, "float32 or bfloat16"),
    ],
)
def test_bad_bases_are_refused(module_folder, options, message):
    with pytest.raises(RileyError, match=message):
        Riley.from_pretrained(module_folder, **options)
