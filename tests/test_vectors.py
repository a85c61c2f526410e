import json
from dataclasses import replace

import pytest
import torch
from transformers import AutoConfig, AutoModelForCausalLM

from riley import Riley, RileyError
from riley.base.loading import BaseSource
from riley.checkpoint import load_module, save_module
from riley.config import Sampling
from riley.engines.protocol import Request
from riley.prefix import SteeredReply
from riley.steered import SteeredModel
from riley.text import commonest_phrase, uses_any
from riley.vectors import EmotionVectors, Subject, bundled_stories, extract, extraction, read
from riley.vectors.steering import added_norms, denoise, extract_denoised, vector_module
from riley.vectors.stories import BUNDLED, NEUTRAL, read_stories, read_words, repetition_figures
from tests import reference, tiny

STORIES = {"up": ["u" * 90, "up" * 25, "rise " * 13], "down": ["d" * 61, "fall " * 30], "level": ["flat " * 11]}
GPT2 = {"n_embd": 32, "n_layer": 5, "n_head": 2}


def subject_for(model_type="llama", revision="0" * 40):
    if model_type == "gpt2":
        torch.manual_seed(0)
        base = AutoModelForCausalLM.from_config(AutoConfig.for_model("gpt2", vocab_size=264, **GPT2)).eval()
    else:
        base = tiny.make_base(model_type)
    return Subject(base, tiny.make_tokenizer(), BaseSource(model_type, revision))


@pytest.mark.parametrize("model_type", ["llama", "gemma2", "gpt2"])
@pytest.mark.parametrize(("side", "batch_tokens"), [("left", 2048), ("right", 2048), ("left", 1), ("right", 200)])
def test_vectors_are_means_from_the_50th_token_under_any_padding_and_batch(model_type, side, batch_tokens):
    subject = subject_for(model_type)
    subject.tokenizer.padding_side, subject.batch_tokens = side, batch_tokens

    def mean(text):
        hidden = subject.model(torch.tensor([subject.tokenizer.encode(text)]), output_hidden_states=True).hidden_states
        return torch.stack([hidden[layer][0, 49:].mean(dim=0) for layer in (2, 4)])

    stories = [torch.stack(list(map(mean, texts))) for texts in STORIES.values()]
    means, vectors = torch.stack([own.mean(dim=0) for own in stories]), extract(subject, STORIES, [2, 4])
    assert reference.gap(vectors.directions_WLH, means - means.mean(dim=0)) < 1e-4
    assert reference.gap(vectors.centre_LH, torch.cat(stories).mean(dim=0)) < 1e-4


def test_an_interrupted_pass_carries_on(tmp_path, monkeypatch):
    subject, calls = subject_for(), []
    subject.batch_tokens, whole, residuals = 1, extract(subject, STORIES), subject.residuals

    def interrupted_once(batch, layers):
        calls.append(batch)
        if len(calls) == 4:
            raise KeyboardInterrupt
        return residuals(batch, layers)

    monkeypatch.setattr(extraction, "SAVE_SECONDS", 0)
    monkeypatch.setattr(subject, "residuals", interrupted_once)
    with pytest.raises(KeyboardInterrupt):
        extraction.sum_stories(subject, STORIES, folds=2, cache=tmp_path)
    resumed = extraction.sum_stories(subject, STORIES, folds=2, cache=tmp_path).vectors()
    assert len(calls) == 6 + 1
    assert reference.gap(resumed.directions_WLH, whole.directions_WLH) < 1e-4


def test_saved_vectors_serve_only_their_own_model(tmp_path):
    subject, path = subject_for(), tmp_path / "vectors.safetensors"
    (vectors := extract(subject, STORIES, [3])).save(path)
    loaded = EmotionVectors.load(path)
    assert (loaded.origin.pool, loaded.origin.stories) == (("up", "down", "level"), (3, 2, 1))
    assert read(subject, loaded, "Hello").mean == read(subject, vectors, "Hello").mean
    with pytest.raises(RileyError, match="mean nothing in"):
        read(subject_for(revision="1" * 40), loaded, "Hello")
    path.write_bytes(path.read_bytes().replace(b'version\\":1', b'version\\":2'))
    with pytest.raises(RileyError, match="newer"):
        EmotionVectors.load(path)
    path.write_bytes(path.read_bytes()[:-9])
    with pytest.raises(RileyError, match="damaged"):
        EmotionVectors.load(path)


def test_a_reading_covers_a_text_of_any_length_and_script():
    subject = subject_for()
    vectors, subject.max_tokens = extract(subject, STORIES, [1]), 40
    text = "u" * 60 + " naïve 日本語 <|end|> " + "d" * 60 + " "
    reading = read(subject, vectors, text)
    tokens = reading.strongest(vectors.words)
    assert "".join(token["text"] for token in tokens) == text
    assert (tokens[20]["emotion"], tokens[-20]["emotion"]) == ("up", "down")


@pytest.mark.parametrize("model_type", ["gemma2", "gpt2"])
def test_an_addition_acts_at_the_last_position_alone(model_type):
    subject = subject_for(model_type)
    prompts, additions = [subject.prompt(text) for text in ("a", "b", "longer")], torch.randn(2, subject.hidden_size)
    found = subject.choose(prompts, [5, 6], 2, additions)
    block = (subject.model.transformer.h if model_type == "gpt2" else subject.model.model.layers)[1]
    for row, prompt in enumerate(prompts):
        shift = torch.zeros(len(prompt), subject.hidden_size).index_copy(
            0, torch.tensor([len(prompt) - 1]), additions[1:]
        )
        with block.register_forward_hook(lambda module, inputs, output, shift=shift: output + shift):
            expected = subject.model(torch.tensor([prompt])).logits[0, -1].log_softmax(dim=-1)[[5, 6]]
        assert reference.gap(found[1, row], expected) < 1e-4
    sampling = Sampling(max_new_tokens=6, temperature=0)
    assert (
        subject.write(["a", "longer"], sampling, 2, additions)[0] == subject.write(["a"], sampling, 2, additions[:1])[0]
    )


def test_repetition_figures():
    same = [f"Then at last old Elias came home to {place}." for place in ("Rome", "sleep", "eat")]
    figures = repetition_figures({"a": same, "b": ["Then, as Mara ran, it rained."]})
    assert (figures["commonest_name"], figures["commonest_name_share"]) == ("Elias", 0.75)
    assert (figures["commonest_5_gram_share"], figures["recurring_5_grams"]) == (0.75, 12 / 17)


def test_vectors_lose_what_neutral_stories_share():
    torch.manual_seed(0)
    axes = torch.eye(8)
    neutral = torch.randn(200, 1) * 9 * axes[0] + 0.1 * torch.randn(200, 8)
    means = torch.stack([axes[1] + 3 * axes[0], -axes[1] - 3 * axes[0]])
    assert reference.gap(denoise(means[:, None], neutral[:, None])[:, 0], torch.stack([axes[1], -axes[1]])) < 0.02


def test_a_short_story_is_counted_and_not_averaged():
    subject = subject_for()
    stories = {"up": ["u" * 60], "down": ["d" * 70], NEUTRAL: ["n" * 60, "m" * 60, "o" * 55]}
    with_short = extract_denoised(subject, stories | {"up": ["u" * 60, "x" * 49], "gone": ["g"]}, [2])
    assert (with_short.words, with_short.origin.too_short) == (["up", "down"], 2)
    assert with_short.directions_WLH.equal(extract_denoised(subject, stories, [2]).directions_WLH)


def test_vectors_are_as_large_as_what_the_neurons_add():
    base = tiny.make_base()
    loud = tiny.random_neurons(tiny.module_config(base.config), scale=1e3)  # always at its cap, of 0.5 x 8
    norms = added_norms(SteeredModel(base), loud, [SteeredReply((3, 4), tiny.vector("joy"), range(5, 20))])
    assert norms == pytest.approx({2: 4, 4: 4})
    words = [word for dial in tiny.DIALS for word in dial.akin[:2]]
    directions = torch.randn(len(words), 2, 64)
    found = replace(extract(subject_for(), {word: ["a" * 50] for word in words}, [2, 4]), directions_WLH=directions)
    vectors = vector_module(found, loud.config, norms).at(4).vectors
    assert vectors.norm(dim=1).tolist() == pytest.approx([4] * 8)
    assert torch.cosine_similarity(vectors[1], directions[2:4, 1].mean(dim=0), dim=0).item() == pytest.approx(1)


def test_a_vector_module_is_saved_loaded_and_steers_like_any_other(module_folder, tmp_path, device):
    module = tiny.random_vectors(load_module(module_folder).config)
    save_module(module, tmp_path)
    engine = Riley.from_pretrained(tmp_path, device=device, dtype="float32").engine
    request = Request("Hello", {"joy": 0.7, "calm": 0.2})
    [reply] = engine.generate([request])
    encoded = engine.encoder.request(request)
    reference.assert_agrees(reply.logprobs, tiny.make_base(), module, encoded.prompt, encoded.state, reply.token_ids)


def test_the_bundled_stories_cover_the_dials_and_never_name_their_emotion():
    stories = read_stories(BUNDLED)
    assert len(stories) == 171
    assert all(len(stories[word]) == 8 for dial in tiny.DIALS for word in dial.akin)
    stories = bundled_stories()
    assert [word for word, texts in stories.items() for text in texts if uses_any(text, [word])] == []
    texts = [text for texts in stories.values() for text in texts]
    assert min(len(text.split()) for text in texts) >= 75
    assert commonest_phrase(texts, 5)[1] < 0.03


def test_users_words_and_stories(tmp_path):
    (tmp_path / "words.txt").write_text("At  ease\r\nglum\r\n\r\nGlum\r\n")
    assert read_words(tmp_path / "words.txt") == ["at ease", "glum"]
    (tmp_path / "stories.jsonl").write_text(json.dumps({"text": "Once."}))
    with pytest.raises(RileyError, match="line 1: expected a story's"):
        read_stories(tmp_path / "stories.jsonl")
