import json

import pytest
import torch

from riley import Riley, RileyError
from riley.checkpoint import load_module, save_module
from riley.engines.protocol import Request
from riley.prefix import SteeredReply
from riley.steered import SteeredModel
from riley.text import commonest_phrase, uses_any
from riley.vectors.extraction import EmotionVectors, denoise, extract, story_means
from riley.vectors.steering import added_norms, vector_module
from riley.vectors.stories import NEUTRAL, read_stories, read_words
from tests import reference, tiny


def test_a_storys_mean_starts_at_its_50th_token_whatever_it_is_batched_with():
    base = tiny.make_base()
    stories = [torch.randint(3, 200, (length,)).tolist() for length in (90, 50, 61)]
    for index, means in list(story_means(base, stories, [2, 4])):
        hidden = base(torch.tensor([stories[index]]), output_hidden_states=True).hidden_states
        assert reference.gap(means, torch.stack([hidden[layer][0, 49:].mean(dim=0) for layer in (2, 4)])) < 1e-4


def test_vectors_are_centred_and_lose_what_neutral_stories_share():
    torch.manual_seed(0)
    axes = torch.eye(8)
    neutral = torch.randn(200, 1) * 9 * axes[0] + 0.1 * torch.randn(200, 8)
    means = torch.stack([axes[1] + 3 * axes[0], -axes[1] - 3 * axes[0]]) + 5 * axes[2]
    assert reference.gap(denoise(means[:, None], neutral[:, None])[:, 0], torch.stack([axes[1], -axes[1]])) < 0.02


def test_a_short_story_is_counted_and_not_averaged():
    base, tokenizer = tiny.make_base(), tiny.make_tokenizer()
    stories = {"up": ["u" * 60], "down": ["d" * 70], NEUTRAL: ["n" * 60, "m" * 60, "o" * 55]}
    with_short = extract(base, tokenizer, stories | {"up": ["u" * 60, "x" * 49], "gone": ["g"]}, [2])
    assert (with_short.words, with_short.too_short) == (["up", "down"], 2)
    assert with_short.directions_WLH.equal(extract(base, tokenizer, stories, [2]).directions_WLH)


def test_vectors_are_as_large_as_what_the_neurons_add():
    base = tiny.make_base()
    loud = tiny.random_neurons(tiny.module_config(base.config), scale=1e3)  # always at its cap, of 0.5 x 8
    norms = added_norms(SteeredModel(base), loud, [SteeredReply((3, 4), tiny.vector("joy"), range(5, 20))])
    assert norms == pytest.approx({2: 4, 4: 4})
    words = [word for dial in tiny.DIALS for word in dial.akin[:2]]
    directions = torch.randn(len(words), 2, 64)
    vectors = vector_module(EmotionVectors(words, directions, 0), loud.config, norms).at(4).vectors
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
    stories = read_stories()
    assert len(stories) == 171
    assert all(len(stories[word]) == 8 for dial in tiny.DIALS for word in dial.akin)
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
