import csv
import json
import re

import pytest

from riley import RileyError
from riley.calls.ledger import LimitReached
from riley.config import load_config
from riley.data.corpus import load_corpus
from riley.runs import with_own_corpus
from riley.training.synthesis.plan import synthesis_forecasts
from riley.training.synthesis.stage import synthesize
from tests.mock_endpoint import completion, material, rating


def teach_and_judge(body):
    """The teacher writes a state's numbers, and the judge reads them back. Three conversations go wrong."""
    if "response_format" in body:
        reply = material(body)["reply"]
        emotions = {
            {"A": "ay", "Z": "zed"}[letter]: float(value) for letter, value in re.findall(r"([AZ])(\S+)", reply)
        }
        return completion(rating(body, emotions, flags=["senseless"] * ("muddle" in reply)))
    task = body["messages"][0]["content"]
    shown = " ".join(name[0].upper() + value for name, value in re.findall(r"- (ay|zed) at ([\d.]+):", task))
    wrong = {"Topic 0.": f"{shown} so ay", "Topic 1.": f"{shown} muddle", "Topic 2.": "plain"}
    return completion(next((text for topic, text in wrong.items() if topic in task), f"={shown} "))


@pytest.fixture
def configured(base_folder, endpoint, tmp_path):
    endpoint.answer = teach_and_judge
    rows = [json.dumps({"prompt": f"Topic {n}.", "split": "train"}) for n in range(8)]
    (tmp_path / "dialogues.jsonl").write_text("\n".join(rows))
    settings = {
        "base": str(base_folder),
        "dials": [{"name": "ay"}, {"name": "zed"}],
        "dialogues": str(tmp_path / "dialogues.jsonl"),
        "dtype": "float32",
        "teacher.model": "writer",
        "judge.model": "reader",
        "synthesis.states": 2,
        "synthesis.max_new_tokens": 8,
    }
    return lambda **changes: load_config(overrides=settings | {k.replace("__", "."): v for k, v in changes.items()})


def kept(path, config):
    return {d.messages[0]["content"]: d.replies for d in load_corpus(path, config.dials)}


def edit_sheet(path, change, **dialect):
    rows = list(csv.DictReader(path.read_text(encoding="utf-8-sig").splitlines(keepends=True)))
    for row in rows:
        change(row)
    with path.open("w", newline="") as file:
        writer = csv.DictWriter(file, list(rows[0]), **dialect)
        writer.writeheader()
        writer.writerows(rows)


def test_replies_are_anchored_rewritten_and_curated(configured, endpoint, model, tmp_path):
    config = configured()
    corpus = kept(synthesize(config, tmp_path / "run"), config)
    assert sorted(corpus) == [f"Topic {n}." for n in range(3, 8)]
    for message, (neutral, *emotional) in corpus.items():
        assert neutral.state == {}
        assert model.chat(message, max_new_tokens=8, temperature=0).strip().startswith(neutral.text)
        tasks = [body["messages"][0]["content"] for body in endpoint.requests if body["model"] == "writer"]
        assert sum(message in task and neutral.text in task for task in tasks) == len(emotional) == 2
        assert all(f"{name[0].upper()}{value:g}" in r.text for r in emotional for name, value in r.state.items())
    verdicts = {
        row["verdict"] for row in csv.DictReader((tmp_path / "run/data/review-1.csv").open(encoding="utf-8-sig"))
    }
    assert verdicts == {"kept", "naming an emotion", "senseless", "showing another state"}
    assert with_own_corpus(config, tmp_path / "run").corpus == tmp_path / "run/data/corpus.jsonl"
    assert sum(forecast.calls for forecast in synthesis_forecasts(config)) == 32 >= len(endpoint.requests) > 24


def test_it_resumes_after_the_limit_and_asks_for_nothing_twice(configured, endpoint, tmp_path):
    with pytest.raises(LimitReached):
        synthesize(configured(budget__max_tokens=6000), tmp_path / "run")
    assert endpoint.requests
    resumed = synthesize(configured(), tmp_path / "run").read_bytes()
    assert len({json.dumps(body) for body in endpoint.requests}) == len(endpoint.requests)
    assert resumed == synthesize(configured(), tmp_path / "unbroken").read_bytes()


@pytest.mark.parametrize("dialect", [{}, {"delimiter": ";", "quoting": csv.QUOTE_ALL}])
def test_a_person_overrules_the_judge(configured, tmp_path, dialect):
    config, sheet = configured(), tmp_path / "run/data/review-1.csv"
    before = kept(synthesize(config, tmp_path / "run"), config)
    assert ",=" not in sheet.read_text()

    def decide(row):
        row["note"] = "mine"
        row["decision"] = {"1": "Accept ", "3": "reject", "4": "yes", "5": "1"}.get(row["conversation"][-2], "")
        row["reply"] = "Edited." if row["conversation"].endswith(("5.", "2.", "6.")) else row["reply"]

    edit_sheet(sheet, decide, **dialect)
    edited = sheet.read_bytes()
    after = kept(synthesize(config, tmp_path / "run"), config)
    assert sorted(after) == [f"Topic {n}." for n in (1, 4, 5, 6, 7)]
    assert [after[f"Topic {n}."] == before[f"Topic {n}."] for n in (4, 6)] == [True, True]
    assert [reply.text for reply in after["Topic 5."][1:]] == ["Edited."] * 2

    synthesize(configured(synthesis__states=3), tmp_path / "run")
    assert sheet.read_bytes() == edited
    assert len(list(csv.DictReader(sheet.with_name("review-2.csv").open(encoding="utf-8-sig")))) == 8


def test_an_unclear_decision_or_an_edited_corpus_stops_it(configured, tmp_path):
    corpus = synthesize(configured(), tmp_path)
    edit_sheet(tmp_path / "data/review-1.csv", lambda row: row.update(decision="maybe"))
    with pytest.raises(RileyError, match="line 2: a decision is accept, reject or empty"):
        synthesize(configured(), tmp_path)
    corpus.write_text("my own")
    with pytest.raises(RileyError, match="not as Riley left it"):
        synthesize(configured(), tmp_path)
    assert corpus.read_text() == "my own"


@pytest.mark.download
def test_a_local_model_can_be_the_teacher(configured, endpoint, tmp_path):
    endpoint.answer = lambda body: completion(rating(body, {"ay": 0.5, "zed": 0.5}))
    base = "HuggingFaceTB/SmolLM2-135M-Instruct"
    sizes = {"synthesis__conversations": 3, "synthesis__max_new_tokens": 64, "synthesis__min_match": 0}
    config = configured(base=base, teacher__model=None, dtype=None, **sizes)
    assert any(len(replies) > 1 for replies in kept(synthesize(config, tmp_path), config).values())
    assert {body["model"] for body in endpoint.requests} == {"reader"}
