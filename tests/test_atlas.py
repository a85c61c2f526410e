import csv
import json
import zipfile
from random import Random

import numpy as np
import pytest

from riley.atlas import Text, comparison
from riley.atlas.figures import Mapped, against_ratings
from riley.atlas.intensity import intensity
from riley.atlas.mapping import BrainMap
from riley.atlas.presets import PRESETS
from riley.atlas.regions import COORDINATES, NAMES, assign
from riley.atlas.texts import split_texts
from riley.config import load_config
from riley.data.corpus import load_corpus
from tests.tiny import DIALS

MESSAGES = [dialogue.messages[-1]["content"] for dialogue in load_corpus(None, DIALS)]


@pytest.mark.parametrize(
    ("text", "score"),
    [
        ("The bus leaves at ten.", 0.1),
        ("A nice day, but I am sad.", 0.1 + 0.3 + 0.6),
        ("Really very angry", 0.1 + 0.3 + 0.8),
        ("Never?????", 0.1 + 0.2 + 3 * 0.15),
        ("GO NOW!", 0.1 + 0.25 + 0.5),
        ("OK", 0.1),
        ("love love love", 2.0),
    ],
)
def test_intensity(text, score):
    assert intensity(text) == pytest.approx(score)


def test_chunks_end_with_sentences():
    sentence = "This sentence is some forty letters long. "
    chunks = split_texts([Text(sentence * 20, "A b"), Text(" ", "a"), Text("Hi", "a\N{NO-BREAK SPACE}B")])
    assert [len(text) // 41 for text in chunks.texts] == [7, 7, 6, 0]
    assert (chunks.rows.tolist(), chunks.groups, chunks.empty) == ([0, 0, 0, 2], ["A b"], 1)


def test_the_optimal_assignment_beats_the_greedy_one():
    order = np.random.default_rng(0).permutation(29)
    assert (
        assign(COORDINATES[order], "greedy").tolist()
        == assign(COORDINATES[order], "optimal").tolist()
        == order.tolist()
    )
    centres = np.random.default_rng(0).normal(size=(29, 3)) * 10
    optimal, greedy = (assign(centres, method) for method in ("optimal", "greedy"))
    assert sorted(optimal) == sorted(greedy) == list(range(29))
    assert greedy[0] == np.linalg.norm(COORDINATES - centres[0], axis=1).argmin()
    assert (
        np.linalg.norm(centres - COORDINATES[optimal], axis=1).sum()
        < np.linalg.norm(centres - COORDINATES[greedy], axis=1).sum()
    )


def test_a_map_recovers_planted_clusters_and_mirroring_renames_them():
    random = np.random.default_rng(0)
    truth = np.repeat(np.arange(29), 20)
    embeddings = (COORDINATES[truth] + 0.1 * random.normal(size=(580, 3))) @ random.normal(size=(3, 16))
    brain = BrainMap.fit(embeddings, "", "", "optimal", 0)
    points = brain.points(embeddings)
    assert len(set(zip(truth, brain.regions(points), strict=True))) == 29
    kept, agreement = brain.kept_under_seeds(points)
    assert (kept.mean(), agreement, sum(brain.variance)) == pytest.approx((1, 1, 1))
    assert brain.kept_under_flips(points).mean() < 0.3
    greedy = BrainMap.fit(embeddings, "", "", "greedy", 0)
    assert greedy.named == [NAMES[region] for region in assign(np.array(greedy.centres), "greedy")]


def subjects(random, count, chunks_each, group_of):
    """Each has its own favourite regions and its own intensity, so its chunks are far from independent."""
    owners = np.repeat(np.arange(count), chunks_each)
    regions = np.concatenate([random.choice(29, chunks_each, p=random.dirichlet([0.5] * 29)) for _ in range(count)])
    intensities = (random.choice([0.1, 0.1, 0.4, 0.9], len(owners)) + random.random(count)[owners]).round(1)
    texts = [Text("x", group_of(owner), str(owner)) for owner in owners]
    return split_texts(texts), regions, intensities


@pytest.mark.parametrize(("count", "chunks_each", "by_subject"), [(20, 10, True), (200, 1, True), (10, 20, False)])
def test_random_labels_give_p_values_that_mean_what_they_say(count, chunks_each, by_subject, monkeypatch):
    monkeypatch.setattr(comparison, "PERMUTATIONS", 99)
    monkeypatch.setattr(comparison, "p_values", lambda summary, groups: np.ones(58))
    random, found = np.random.default_rng(0), []
    for seed in range(200):
        labels = random.permutation(count) < count // 5
        data = subjects(
            random, count, chunks_each, lambda n, own=labels: str(own[n] if by_subject else random.random() < 0.2)
        )
        found.append(comparison.compare(*data, seed))
    assert 0.01 < np.mean([own.permuted_K <= 0.05 for own in found]) < 0.055


def test_random_labels_give_significant_regions_no_more_often_than_stated(monkeypatch):
    monkeypatch.setattr(comparison, "PERMUTATIONS", 1999)  # enough for a lone test to pass the correction
    monkeypatch.setattr(comparison, "p_values", lambda summary, groups: np.ones(58))
    random = np.random.default_rng(0)
    draws = (subjects(random, 24, 6, lambda owner: str(owner < 8)) for _ in range(100))
    assert np.mean([comparison.compare(*data, 0).significant_K.any() for data in draws]) <= 0.05


def test_longer_texts_are_no_difference_and_a_paired_one_is():
    random = np.random.default_rng(0)
    texts = [Text(("x" * 200 + ". ") * (1 + (n % 5 < 2) * (n % 2)), "ab"[n % 2]) for n in range(6000)]
    count = len((chunks := split_texts(texts)).texts)
    found = comparison.compare(chunks, random.integers(29, size=count), random.random(count), 0)
    assert (np.nanmin(found.bonferroni_K) < 0.05, found.significant_K.any()) == (True, False)

    chunks = split_texts([Text("x", group, str(n)) for n in range(20) for group in "ab" for _ in range(30)])
    regions = random.integers(4, size=1200)
    intensities = chunks.unit_subjects[chunks.units] / 50 + 0.1 * ((regions == 3) & (chunks.chunk_groups == 1))
    assert np.flatnonzero(comparison.compare(chunks, regions, intensities, 0).significant_K).tolist() == [3]


def test_a_planted_difference_is_found_and_no_other():
    random = np.random.default_rng(0)
    chunks, regions, intensities = subjects(random, 120, 40, lambda owner: "ab"[owner % 2])
    intensities += 0.8 * ((regions == 7) & (chunks.chunk_groups == 1))
    found = comparison.compare(chunks, regions, intensities, 0)
    assert np.flatnonzero(found.significant_K).tolist() == [7]
    assert found.permutation_p < 0.02
    assert found.bonferroni_K[7] == pytest.approx(58 * found.p_K[7])
    summary = comparison.summarise(chunks.units, regions, intensities)
    a, b = (own[~np.isnan(own)] for own in (summary[::2, 7], summary[1::2, 7]))
    pooled = np.sqrt((len(a) * a.var() + len(b) * b.var()) / (len(a) + len(b) - 2))
    assert found.effects_GK[0, 7] == pytest.approx((a.mean() - b.mean()) / pooled)
    trials = comparison.balanced_trials(summary[:100], (np.arange(100) < 30) * 1, 0)
    assert [len(drawn) for _, drawn, _, _ in trials] == [60] * 5 + [140] * 5 + [100] * 5


@pytest.fixture
def table(tmp_path):
    def write(rows, header=("Said", "Side")):
        with (tmp_path / "texts.csv").open("w", newline="", encoding="utf-8-sig") as file:
            csv.writer(file, delimiter=";").writerows([header, *rows])
        return ["atlas", tmp_path / "texts.csv", "--text", "said", "--group", "side", "--out", tmp_path / "out"]

    return write


@pytest.mark.download
def test_from_a_table_to_a_report_that_quotes_nothing(cli, refusal, table, encoder_folder, tmp_path):
    rows = [(text, "<i>plain") for text in MESSAGES[:150]] + [(f"{t} I love it!", "=keen") for t in MESSAGES[150:300]]
    status, printed, err = cli(*table([*rows, ("", "=keen")]))
    out = tmp_path / "out"
    assert (status, printed.strip(), "1 empty texts" in err) == (0, str(out / "report.html"), True), err
    results, page = json.loads((out / "results.json").read_text()), (out / "report.html").read_text()
    assert [region["name"] for region in results["regions"]] == NAMES
    assert sum(region["significant"] for region in results["regions"]) > 5
    assert page.index("no basis for a diagnosis") < page.index("<h2")
    assert "<i>" not in page
    written = b"".join(path.read_bytes() for path in out.iterdir())
    assert [text for text, _ in rows if len(text) > 20 and text[:20].encode() in written] == []

    (tmp_path / "new.txt").write_text(MESSAGES[3])
    again = ["atlas", tmp_path / "new.txt", "--map", out / "map.json"]
    located, fitted = (
        json.loads(cli(*again, "--quote")[1]),
        json.loads((out / "chunks.jsonl").read_text().splitlines()[3]),
    )
    assert (located["text"], located["region"]) == (MESSAGES[3], fitted["region"])
    assert "another encoder" in refusal(*again, "--atlas.encoder", encoder_folder)


def test_an_endpoint_embeds_each_text_once_and_within_the_budget(cli, table, endpoint, tmp_path):
    def embed(body):
        vectors = [[Random(f"{text}{n}").random() for n in range(6)] for text in body["input"]]
        data = [{"index": index, "embedding": vector} for index, vector in enumerate(vectors)]
        return {"object": "list", "data": data[::-1], "usage": {"prompt_tokens": 10}}

    command = [*table([(text, "abc"[n % 3]) for n, text in enumerate(MESSAGES[:60])]), "--embedder.model", "embed"]
    assert "embedder: embed" in cli(*command, "--dry-run")[1]
    assert "spending limit" in cli(*command, "--budget.max_tokens", 10)[2]
    assert endpoint.requests == []
    endpoint.answer = lambda body: {"data": []}
    assert "not one embedding for each text" in cli(*command)[2]
    endpoint.answer = embed
    assert cli(*command, "--quote", "--assignment", "greedy")[0] == 0
    assert "nearest the middle" in (tmp_path / "out/report.html").read_text()
    assert (
        cli("atlas", tmp_path / "texts.csv", "--text", "said", "--map", tmp_path / "out/map.json", *command[-4:])[0]
        == 0
    )
    assert len(endpoint.requests) == 2


@pytest.mark.parametrize(
    ("rows", "header", "cause"),
    [
        ([("a", "x")], ("said", "sides"), "no column 'side' (did you mean 'sides'?)"),
        ([("a", "x")], ("text", "side"), "no column named 'said'"),
        ([(text, "x") for text in MESSAGES[:40]], ("said", "side"), "only one group"),
        (
            [(text, "xy"[n % 2]) for n, text in enumerate(MESSAGES[:28] * 2)],
            ("said", "side"),
            "fewer than the 29 regions",
        ),
        ([("", "x"), (" ", "y")], ("said", "side"), "every text is empty"),
        ([("a", "x"), ("b", "")], ("said", "side"), "line 3: 'side' is empty"),
        ([("a", "x"), ("b", "x"), ("c", "y")], ("said", "side"), "group 'y' has only one subject"),
        ([(text, text) for text in MESSAGES[:60]], ("said", "side"), "60 groups"),
    ],
)
def test_bad_tables(refusal, table, rows, header, cause, tmp_path):
    assert cause in refusal(*table(rows, header))
    assert not (tmp_path / "out").exists()


def test_the_check_against_rated_arousal():
    texts = ["a still pond", "a nice walk", "a terrifying crash", "unrated"]
    chunks, ratings = split_texts(map(Text, texts)), {"pond": (0, 1, 0), "walk": (0, 3, 0), "crash": (0, 8, 0)}
    found = against_ratings(Mapped(chunks, None, None, np.arange(4), np.array(list(map(intensity, texts)))), ratings)
    assert (found["rated_chunks"], found["spearman_over_chunks"], found["arousal"][NAMES[2]]) == (3, 1, 8)


def test_the_daic_woz_layout(tmp_path):
    header, config = "start_time\tstop_time\tspeaker\tvalue\r\n", load_config()
    rows = "1\t2\tEllie\tq1 (how are you)\r\n\r\n2\t3\tParticipant\t<laughter> fine, xxx thanks\r\n"
    rows += "3\t4\tParticipant\t\r\n4\t5\tParticipant\tand you\r\n"
    (tmp_path / "300_P").mkdir()
    (tmp_path / "300_P/300_TRANSCRIPT.csv").write_text(header + rows)
    for participant in (409, 410):
        with zipfile.ZipFile(tmp_path / f"{participant}_P.zip", "w") as archive:
            archive.writestr(f"{participant}_TRANSCRIPT.csv", f"{header}1\t2\tParticipant\tnull\r\n")
    (tmp_path / "train_split_Depression_AVEC2017.csv").write_text("Participant_ID,PHQ8_Binary,PHQ8_Score\n409,0,10\n")
    (tmp_path / "dev_split_Depression_AVEC2017.csv").write_text("Participant_ID,PHQ8_Binary,PHQ8_Score\n300,0,9\n")
    (tmp_path / "test_split_Depression_AVEC2017.csv").write_text("participant_ID,Gender\n410,1\n")
    texts = PRESETS["daic-woz"](str(tmp_path), config, tmp_path)
    assert texts == [Text("fine, thanks\nand you", "healthy", "300"), Text("null", "depressed", "409")]


def test_the_other_presets(module_folder, tmp_path):
    config = load_config(overrides={"atlas.module": str(module_folder), "device": "cpu"})
    for folder in ("go", "sgd"):
        (tmp_path / folder).mkdir()
    (tmp_path / "go/test.tsv").write_text("Love it\t18\ta\nBoth\t1,2\tb\nMeh\t27\tc\n")
    assert PRESETS["goemotions"](str(tmp_path / "go"), config, tmp_path) == [
        Text("Love it", "love"),
        Text("Meh", "neutral"),
    ]
    turns = [{"speaker": "USER", "utterance": "A table?"}, {"speaker": "SYSTEM", "utterance": "When?"}]
    (tmp_path / "sgd/test_dialogues.json").write_text(json.dumps([{"turns": turns}]))
    (tmp_path / "sgd/test_schema.json").write_text(json.dumps([{"service_name": "tables"}]))
    source = str(tmp_path / "sgd")
    assert PRESETS["schema-guided"](source, config, tmp_path) == [
        Text("A table?", "user", "0"),
        Text("When?", "system", "0"),
    ]
    people, *replies = PRESETS["riley"](source, config, tmp_path / "out")
    assert (people, [text.group for text in replies]) == (
        Text("When?", "people", "0"),
        ["base model", *(d.name for d in DIALS)],
    )
