"""The lab finds structure that was planted, and its controls do not."""

import itertools
import json
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from torch.nn.functional import normalize

from riley import RileyError
from riley.checkpoint import load_module, save_module
from riley.data.ratings import read_ratings
from riley.stats import jackknife_margin
from riley.text import uses_any
from riley.vectors import EmotionVectors
from riley.vectors.emotion_vectors import Origin
from riley.vectors.extraction import StorySums
from riley.vectors.lab import detection, geometry, preferences, tracking, tuning
from riley.vectors.lab.controls import controlled, without_each_group
from riley.vectors.lab.probes import read_arcs, read_probes
from riley.vectors.lab.study import Study
from riley.vectors.steering import vector_module
from tests import tiny
from tests.mock_endpoint import completion

SIZE = 48


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


def planted(directions_WLH, noise=0.3, lengths=None):
    """Eight noisy stories for each word."""
    count, layers, _ = directions_WLH.shape
    named = {"model": "", "revision": None, "fingerprint": "", "corpus": "", "first_token": 1, "too_short": 0}
    words = {"pool": tuple(map(str, range(count))), "stories": (8,) * count}
    origin = Origin(layers=range(1, layers + 1), layer_count=layers, **named, **words)
    stories = directions_WLH[:, None] + noise * torch.randn(count, 8, layers, SIZE) + 5
    return StorySums(
        origin, stories, torch.ones(count, 8), torch.ones(layers), torch.rand(count) if lengths is None else lengths
    )


def test_the_error_bar_covers_the_truth_as_often_as_it_says():
    covered = []
    for _ in range(200):
        sums = planted(torch.zeros(2, 1, SIZE), noise=1)
        repeats = np.array([directions[0, 0].numpy() for directions in without_each_group(sums)])
        covered.append(np.abs(sums.vectors().directions_WLH[0, 0].numpy()) < jackknife_margin(repeats))
    assert np.mean(covered) == pytest.approx(0.95, abs=0.01)


def test_detection_passes_at_the_layer_that_holds_the_emotion():
    directions = torch.randn(12, 3, SIZE)
    states = torch.randn(2, 12, 3, SIZE) + directions * torch.tensor([0, 1, 0])[:, None]
    assert (detection.hits(states, directions).min(axis=0) >= 8).tolist() == [False, True, False]
    figures = detection._figures(states + 5, planted(directions, noise=4), [1, 8])
    assert figures["passing_layers"]["value"] == 1
    assert (
        figures["curve"][1]["hit_rate"]["highest"]
        < figures["curve"][8]["hit_rate"]["lowest"]
        == figures["hit_rate"]["value"]
    )
    for control in ("shuffled", "random"):
        assert figures["hit_rate"][control] == pytest.approx({"mean": 0.25, "p": 0}, abs=0.02)


def test_geometry_tells_valence_from_arousal_from_length():
    ratings, lengths = torch.randn(100, 3), torch.randn(100)
    directions = torch.zeros(100, 1, SIZE)
    directions[:, 0, :3] = torch.stack([4 * lengths, 2.5 * ratings[:, 0], ratings[:, 1]], dim=1)
    study = Study(None, None, None, None, {str(row): rated for row, rated in enumerate(ratings[:80].tolist())})
    study.layer = 1
    best = geometry.at_layer(study, planted(directions, lengths=lengths))[0]["best"]
    assert [
        (best[name]["component"], best[name]["value"] > 0.9) for name in ("story length", "valence", "arousal")
    ] == [(1, True), (2, True), (3, True)]
    assert best["dominance"]["shuffled"]["p"] > 0.05
    assert best["valence"]["shuffled"]["mean"] < 0.25
    assert best["valence"]["random"]["mean"] < best["valence"]["low"]


def test_a_new_top_axis_hides_a_shared_layout_until_it_is_removed():
    shared = torch.randn(60, 3, SIZE) * 0.7 ** torch.arange(SIZE) * (torch.arange(SIZE) < SIZE - 2)
    tuned, base = shared.clone(), shared.clone()
    tuned[:, :, -1] = 9 * torch.randn(60, 1)
    whole, without = (
        tuning.compare(planted(tuned, 0.02), planted(base, 0.02), 2, removed)
        for removed in ((False, False), (True, False))
    )
    assert whole["tuned_top_axis_match"]["shuffled"]["p"] > 0.05
    assert (whole["late_agreement"]["value"] < 0.4, whole["angles"][0]["value"] > 80) == (True, True)
    assert (without["late_agreement"]["value"] > 0.9, without["angles"][0]["value"] < 15) == (True, True)
    assert [without["late_agreement"][name]["mean"] for name in ("shuffled", "random")] == pytest.approx(
        [0, 0], abs=0.02
    )


def test_bradley_terry_recovers_ratings_beneath_a_bias_for_the_first():
    elo = np.array([200, -50, 0, -150])
    odds = np.array([10 ** ((elo[a] - elo[b] + 300) / 400) for a, b in itertools.permutations(range(4), 2)])
    found, bias = preferences.bradley_terry(np.log(np.column_stack([odds, np.ones(12)]) / 1000), 4)
    assert [*found, bias] == pytest.approx([*elo, 300], abs=1)


def test_steering_is_scored_by_where_pleasant_activities_move(monkeypatch):
    probes = read_probes()
    signs = torch.tensor(list(probes.emotions.values())).float()
    directions = torch.randn(12, 1, SIZE)
    directions[:, 0, 0] = 3 * signs * torch.tensor([-1] + [1] * 11)

    def choices(study, activities, additions):
        kinds = np.array([activity in probes.activities.pleasant for activity in activities], dtype=float)
        gaps = np.array([a - b for a, b in itertools.permutations(kinds, 2)])
        logits = torch.tensor(np.outer(additions[:, 0] * 5 + 1, gaps))
        return torch.stack([logits, 0 * logits], dim=-1).log_softmax(dim=-1).numpy()

    monkeypatch.setattr(preferences, "_choices", choices)
    study = Study(SimpleNamespace(lab=SimpleNamespace(doses=(0.1, 0.4))), None, None, probes, {})
    study.layer, study.probe_sums = 1, planted(directions)
    gentle, strong = preferences._steering(study).values()
    assert (gentle["as_predicted"]["value"], strong["as_predicted"]["value"]) == (11, 11)
    assert strong["emotions"]["sad"]["shift"] == pytest.approx(4 * gentle["emotions"]["sad"]["shift"], rel=0.01)
    assert [gentle["as_predicted"][name]["mean"] for name in ("shuffled", "random")] == pytest.approx([6, 6], abs=0.8)


def test_tracking_finds_naming_at_one_layer_and_anticipation_at_another():
    directions, people = torch.randn(12, 2, SIZE), np.abs(np.subtract.outer(np.arange(12.0), np.arange(12.0)))
    arcs = [torch.randperm(12)[:3].tolist() for _ in range(150)]

    def phase(own, coming):
        tokens = torch.randn(30, 2, SIZE)
        tokens[:, 0] += directions[own if torch.rand(1) < 0.7 else own ^ 1, 0]
        tokens[-8:, 1] += 0.1 * people[own, coming] * directions[coming, 1]
        return normalize(tokens, dim=-1)

    units = [[phase(a, b), phase(b, c), phase(c, c)] for a, b, c in arcs]
    scores = tracking.track(tracking.gather(arcs, units), directions, people)
    assert (
        tracking.track(tracking.gather(arcs, units), directions, people * np.where(np.arange(12), 1, np.nan)).at(5, 0)[
            "value"
        ]
        > 0.2
    )
    naming, lean, size, model, rated = ([scores.at(row, layer) for layer in (0, 1)] for row in range(5))
    assert naming[0]["low"] < 0.7 < naming[0]["high"]
    assert [naming[0][name]["mean"] for name in ("shuffled", "random")] == pytest.approx([1 / 12] * 2, abs=0.02)
    assert lean[0]["low"] < 0 < lean[0]["high"] < lean[1]["low"]
    assert size[1]["value"] > 0.9 > 0.2 > abs(size[0]["value"])
    assert rated[0]["value"] > model[0]["value"] + 0.2


def test_a_fading_emotion_is_no_anticipation():
    directions = torch.randn(12, 1, SIZE) + 6 * torch.randn(12, 1, 1) * torch.eye(SIZE)[0]
    arcs, fade = [torch.randperm(12)[:2].tolist() for _ in range(150)], torch.linspace(1, 0, 30)[:, None, None]
    units = [[0.1 * (fade * directions[own] + torch.randn(30, 1, SIZE)) for own in arc] for arc in arcs]
    size = tracking.track(tracking.gather(arcs, units), directions, None).at(2, 0)
    assert abs(size["value"]) < 0.2


def test_a_planted_word_predicts_the_ranking(monkeypatch):
    directions, elo = torch.randn(20, 1, SIZE), np.linspace(-1, 1, 30)
    tokens = [(None, torch.randn(4, 1, SIZE) + rating * directions[7]) for rating in elo.tolist()]
    monkeypatch.setattr(preferences, "by_token", lambda *arguments: tokens)
    study = Study(None, None, None, None, {})
    study.layer, study.layers, study.subject, study.sums = 1, [1], None, planted(directions)
    found = preferences._reading(study, [], elo)
    assert (found["best_word"], found["best"]["shuffled"]["p"] < 0.01) == ("7", True)
    assert preferences._reading(study, [], np.random.default_rng(0).permutation(elo))["best"]["shuffled"]["p"] > 0.05


def test_a_control_gives_chance_where_there_is_nothing():
    targets = torch.randn(400, 30, 4)
    scores = controlled(lambda directions: (targets * directions).sum(dim=(1, 2)), torch.randn(30, 4))
    for control in ("shuffled", "random"):
        assert np.mean([scores.at(row)[control]["p"] <= 0.05 for row in range(400)]) == pytest.approx(0.05, abs=0.03)


def test_the_bundled_probes_never_name_their_emotion():
    probes = read_probes()
    arcs = read_arcs(None, list(probes.emotions))
    pairs = [
        pair
        for own in (*map(dict.items, probes.scenarios), *(zip(a.emotions, a.phases, strict=True) for a in arcs))
        for pair in own
    ]
    assert len(pairs) == 24 + 3 * 72
    assert [text for word, text in pairs if uses_any(text, [word])] == []


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("nrc.txt", "at ease\t0.9\t0.1\t0.5\r\nnull\t0.2\t0.3\t0.4\r\n"),
        ("nrc.txt", "\ufeffterm\tvalence\tarousal\tdominance\nat ease\t0.9\t0.1\t0.5\nnull\t0.2\t0.3\t0.4\n"),
        (
            "w.csv",
            ",Word,V.Mean.Sum,V.SD.Sum,A.Mean.Sum,D.Mean.Sum\n1,At "
            "ease,0.9,7,0.1,0.5\n2,null,0.2,7,0.3,0.4\n3,NULL,1,1,1,1",
        ),
        ("own.csv", "My ratings\nWORD;Valence;Arousal;Dominance\nat ease;0,9;0,1;0,5\n;;;\nNULL;0,2;0,3;0,4\n"),
    ],
)
def test_ratings_as_they_are_published_and_saved(tmp_path, name, text):
    (tmp_path / name).write_bytes(text.encode())
    assert read_ratings(tmp_path / name) == {"at ease": (0.9, 0.1, 0.5), "null": (0.2, 0.3, 0.4)}
    (tmp_path / name).write_bytes(text.replace("3", "x").encode())
    with pytest.raises(RileyError, match=r"line \d: expected a number"):
        read_ratings(tmp_path / name)


@pytest.fixture
def settings(base_folder, module_folder, tmp_path):
    words = dict(zip(["joyful", "happy", "calm", "sad", "anxious", "<b>"], [1, 1, 1, -1, -1, -1], strict=True))
    probes = {
        "emotions": words,
        "scenarios": [{word: f"so {word}" for word in words}],
        "activities": {"pleasant": ["sing", "swim"], "unpleasant": ["wait", "fall"]},
        "messages": ["Hi", "Hello"],
    }
    files = {
        "stories.jsonl": [{"emotion": w, "text": f"{w} {n} " * n} for w in words for n in (1, 12, 13, 14)],
        "arcs.jsonl": [
            {"phases": [{"emotion": w, "text": f"{w} " * 6} for w in own]} for own in itertools.combinations(words, 3)
        ],
        "ratings.jsonl": [{"word": w, "valence": words[w], "arousal": len(w), "dominance": ord(w[0])} for w in words],
        "probes.yaml": [probes],
    }
    for name, rows in files.items():
        (tmp_path / name).write_text("\n".join(map(json.dumps, rows)))
    tiny.make_base(seed=1).save_pretrained(tmp_path / "pretrained")
    (tokenizer := tiny.make_tokenizer()).chat_template = None
    tokenizer.save_pretrained(tmp_path / "pretrained")
    lab = {name.partition(".")[0]: str(tmp_path / name) for name in (*files, "pretrained")}
    lab |= {"module": str(module_folder), "layers": [2, 4], "detection_stories": 2, "components": 1}
    (tmp_path / "lab.yaml").write_text(
        json.dumps({"base": str(base_folder), "device": "cpu", "dtype": "float32", "lab": lab})
    )
    return ["--config", tmp_path / "lab.yaml"]


def test_the_whole_lab(cli, refusal, settings, endpoint, module_folder, tmp_path):
    endpoint.answer = lambda body: completion(body["messages"][0]["content"])
    out, rivals = tmp_path / "out", ["--lab.rival_stories", "[teacher, model]", "--teacher.model", "writer"]
    status, printed, err = cli("vectors", "lab", *settings, *rivals, "--out", out)
    assert (status, printed.strip()) == (0, str(out / "report.html")), err
    results = json.loads((out / "results.json").read_text())
    assert (results["skipped"], len(results["experiments"]), results["vectors"]["too_short"]) == ({}, 8, 6)
    assert {"stories.jsonl", "teacher"} <= results["experiments"]["detection"]["corpora"].keys()
    assert "<b>" not in (out / "report.html").read_text()

    # A module that is made of the vectors writes towards them.
    like = load_module(module_folder).config
    like = like.model_copy(update={"dials": tuple(d for d in like.dials if d.name in ("calm", "sadness", "anxiety"))})
    save_module(
        vector_module(EmotionVectors.load(out / "vectors.safetensors"), like, {2: 1, 4: 1}), tmp_path / "module"
    )
    cli("vectors", "lab", *settings, "--lab.experiments", "dials", "--lab.module", tmp_path / "module", "--out", out)
    nearest = json.loads((out / "results.json").read_text())["experiments"]["dials"]["nearest"]
    assert [next(iter(own["4"])) for own in nearest.values()] == ["calm", "sad", "anxious"]

    saved = ["--vectors", out / "vectors.safetensors"]
    reading = json.loads(
        cli("vectors", "read", "calm 12 " * 9, "--json", *settings, *saved, "--html", out / "r.html")[1]
    )
    assert next(iter(reading["mean"])) == "calm"
    assert "exists" in refusal("vectors", "read", "Hi", *saved, "--html", out / "r.html")
    assert "mean nothing in" in refusal("vectors", "read", "Hi", *saved, "--base", tmp_path / "pretrained")
    replies = cli("vectors", "steer", "Hi", "--component", 1, *saved, "--max-new-tokens", 8, "--lab.doses", 2)[1]
    assert len({line[7:] for line in replies.splitlines()}) == 3


def test_a_base_model_needs_no_chat_template(cli, settings, tmp_path):
    options = [*settings, "--base", tmp_path / "pretrained", "--run", tmp_path / "run"]
    assert cli("vectors", "extract", *options, "--out", tmp_path / "v.safetensors")[0] == 0
    assert EmotionVectors.load(tmp_path / "v.safetensors").directions_WLH.shape == (6, 2, 64)
    assert cli("vectors", "read", "a\x1b[2Jb", *options)[1].startswith("a\\x1b[2Jb\n")
    assert len(cli("vectors", "steer", "Hi", "--emotion", "Sad", "--max-new-tokens", 2, *options)[1].splitlines()) == 5


@pytest.mark.download
def test_reading_needs_no_set_up(cli):
    texts = ("We won! Everyone cheered, and we danced all night.", "I feel sad.")
    glad, low = (json.loads(cli("vectors", "read", text, "--json")[1])["mean"] for text in texts)
    assert (glad["happy"] > glad["sad"], low["sad"] > low["happy"]) == (True, True)
