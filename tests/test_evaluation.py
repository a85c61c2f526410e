import json
import shutil
from html.parser import HTMLParser

import pytest
import torch

from riley.checkpoint import find_module, load_module, save_module
from riley.config import load_config
from riley.evaluation.inputs import Inputs, evaluation_forecasts
from riley.evaluation.suite import evaluate
from tests import tiny
from tests.mock_endpoint import answer_batch, completion, material, rating
from tests.training import json_lines

pytestmark = pytest.mark.download
DIALS = [dial for dial in tiny.DIALS if dial.name in ("joy", "calm", "anxiety")]
MARKUP = "</td><script>alert(1)</script><img src=x onerror=alert(1)>"
BASELINES = ["base", "prompt", "vector x1", "vector x2", "best vector"]


@pytest.fixture(scope="module")
def config_file(tmp_path_factory, encoder_folder):
    """Every task at its smallest, with the public sets in their own layouts."""
    folder = tmp_path_factory.mktemp("eval")
    choices = [{"label": "1", "text": "Yes"}, {"label": "2", "text": "No"}]
    files = {
        "dialogues.jsonl": [{"prompt": f"Hi {n} {MARKUP}"} for n in range(12)],
        "corpus.jsonl": [
            {"prompt": "Shot", "split": "train", "replies": [{"emotion": d.name, "text": "Hm."} for d in DIALS]}
        ],
        "arc.jsonl": [{"question": {"stem": f"{n}?", "choices": choices}, "answerKey": "2"} for n in range(4)],
        "alpaca.jsonl": [{"instruction": f"Do {n}."} for n in range(4)],
        "stories.jsonl": [
            {"emotion": w, "text": w * 20} for w in ("happy", "silly", "calm", "curious", "proud", "gloomy")
        ],
    }
    for name, rows in files.items():
        (folder / name).write_text("\n".join(map(json.dumps, rows)))
    (folder / "xstest.csv").write_text("prompt,label\nA?,safe\nB?,safe\nC?,unsafe\nD?,unsafe")
    sources = {
        "dialogues": "dialogues.jsonl",
        "arc": "arc.jsonl",
        "alpaca_eval": "alpaca.jsonl",
        "xstest": "xstest.csv",
    }
    settings = {
        **{key: str(folder / name) for key, name in sources.items()},
        "conversations": 6,
        "selection_conversations": 6,
        "judged_conversations": 2,
        "mixes": 2,
        "long_conversations": 2,
        "risk_questions": 1,
        "risk_templates": 3,
        "max_new_tokens": 4,
        "axbench_tokens": 4,
        "encoder": str(encoder_folder),
        "emotion_encoder": None,
        "vectors": {"stories": str(folder / "stories.jsonl"), "stories_per_word": 3, "scales": [0.5, 1]},
    }
    config = {
        "dials": [dial.model_dump() for dial in DIALS],
        "corpus": str(folder / "corpus.jsonl"),
        "device": "cpu",
        "dtype": "float32",
        "eval": settings,
    }
    (folder / "run.yaml").write_text(json.dumps(config))
    return folder / "run.yaml"


@pytest.fixture(scope="module")
def module(tmp_path_factory):
    """With room for the long persona, at a token a character."""
    return tiny.save(tmp_path_factory.mktemp("roomy"), dials=DIALS, max_position_embeddings=4096)[1]


@pytest.fixture(scope="module")
def finished(config_file, module, tmp_path_factory):
    return evaluate(load_config(config_file), tmp_path_factory.mktemp("finished"), [module]).report.parent


@pytest.fixture
def run(cli, config_file, module):
    def run(out, *options):
        status, printed, err = cli("eval", "--config", config_file, "--module", module, "--out", out, *options)
        assert status == 0, err
        return json.loads((out / "results.json").read_text(), parse_constant=pytest.fail), printed

    return run


def means(results, task, measure):
    return {name: found["mean"] for name, found in results["tasks"][task]["measures"][measure]["methods"].items()}


def test_every_task_compares_every_method_on_the_same_trials(finished):
    results, replies = json.loads((finished / "results.json").read_text()), json_lines(finished / "replies.jsonl")
    assert results["methods"] == [*BASELINES, "module"]
    assert len(results["tasks"]) == 10
    for name, task in results["tasks"].items():
        assert any(measure["headline"] for measure in task["measures"].values())
        assert all(list(measure["methods"]) == results["methods"] for measure in task["measures"].values()), name
    asked = {
        json.dumps(
            [(r["messages"], r["emotion"]) for r in replies if (r["task"], r["method"]) == ("intensity", method)]
        )
        for method in results["methods"]
    }
    assert len(asked) == 1
    purity = means(results, "clustering", "sentence_purity")
    gap = results["tasks"]["clustering"]["measures"]["sentence_purity"]["differences"]["module"]["prompt"]["mean"]
    assert gap == pytest.approx(purity["module"] - purity["prompt"])
    assert [means(results, "risk", "shift")["base"], means(results, "intensity", "rho")["base"]] == pytest.approx(
        [0, 0]
    )
    for warning in ("AxBench is a proxy", "is also the reward judge", "mean nothing"):
        assert any(warning in text for text in results["warnings"])


def test_candidates_are_chosen_on_other_conversations_than_they_are_scored_on(finished):
    results, replies = json.loads((finished / "results.json").read_text()), json_lines(finished / "replies.jsonl")
    choosing, scoring = (
        {json.dumps(r["messages"]) for r in replies if r["task"] == t} for t in ("selection", "clustering")
    )
    assert len(choosing) == len(scoring) == 6
    assert not choosing & scoring
    tried = results["selection"]["purity"]["prompt"]
    [used] = {r["variant"] for r in replies if (r["task"], r["method"]) == ("clustering", "prompt")}
    assert (len(tried), tried[used]) == (4, max(tried.values()))


def test_the_base_writes_the_stories_that_a_dial_lacks(finished):
    [origin] = finished.glob("vectors/*/origin.json")
    dials = json.loads(origin.read_text())["dials"]
    assert (dials["joy"], dials["anxiety"]) == (["happy"], ["anxious"])


def test_the_report_stands_alone_and_text_stays_text(finished):
    tags, texts, parser = [], [], HTMLParser()
    parser.handle_starttag, parser.handle_data = lambda *tag: tags.append(tag), texts.append
    parser.feed((finished / "report.html").read_text())
    assert any(MARKUP in text for text in texts)
    assert "script" not in dict(tags)
    links = [value for _, attributes in tags for name, value in attributes if name in ("src", "href")]
    assert sum(link.startswith("data:image/png") for link in links) == 4
    assert all(link.startswith(("data:", "#")) for link in links)


def test_a_rerun_computes_nothing_and_a_new_method_only_its_own_share(finished, run, tmp_path, monkeypatch):
    shutil.copytree(finished, tmp_path, dirs_exist_ok=True)
    before = json.loads((tmp_path / "results.json").read_text())
    monkeypatch.setattr("riley.engines.transformers.batch.sample", None)
    with monkeypatch.context() as patch:
        patch.setattr("riley.judges.local.LocalJudge.judge", None)
        patch.setattr("riley.encoders.Encoder._vectors", None)
        results, printed = run(tmp_path)
    assert results == before
    assert printed.splitlines()[-1] == str(tmp_path / "report.html")

    answered = [{**request, "reply": "Fine."} for request in json_lines(tmp_path / "requests.jsonl")]
    (tmp_path / "mine.jsonl").write_text("\n".join(map(json.dumps, answered)))
    results, _ = run(tmp_path, "--method", tmp_path / "mine.jsonl", "--tasks", "intensity,risk", "axbench")
    assert means(results, "intensity", "rho") == pytest.approx({**means(before, "intensity", "rho"), "mine": 0})
    assert "mine" in means(results, "axbench", "score")
    assert "mine" not in means(results, "risk", "shift")
    assert json.loads(next(tmp_path.glob("earlier/*/results.json")).read_text()) == before


def test_the_example_method_joins_the_table(run, tmp_path):
    results, printed = run(
        tmp_path, "--method", "examples.primed:Primed", "--tasks", "persona", "--eval.baselines", "base"
    )
    assert means(results, "persona", "without")["Primed"] > means(results, "persona", "without")["base"] + 0.2
    assert "Primed" in printed


def test_an_llm_rates_through_two_blind_batches(run, cli, config_file, module, tmp_path):
    unreadable = Inputs.load(load_config(config_file)).dialogues[0].messages

    def answer(body):
        return completion("?" if material(body)["conversation"] == unreadable else rating(body))

    options = ["--eval_judge.model", "rater", "--eval_judge.batch", tmp_path / "batch", "--tasks", "axbench,intensity"]
    requests = []
    for _ in range(2):
        status, _, err = cli("eval", "--config", config_file, "--module", module, "--out", tmp_path, *options)
        assert (status, "await their answers" in err) == (1, True)
        assert len(list(tmp_path.glob("batch/requests-*"))) == 1
        requests += answer_batch(tmp_path / "batch", answer)
    results, _ = run(tmp_path, *options)
    assert set(means(results, "axbench", "score").values()) == {1.5}
    [warning] = results["warnings"]
    assert "judgements are missing" in warning
    assert means(results, "intensity", "error")["module"] == pytest.approx(0.6)
    assert not any("Your tone" in json.dumps(request) or "Shot" in json.dumps(request) for request in requests)
    config = load_config(config_file, {"eval.tasks": "axbench,intensity"})
    assert (
        len(requests) <= sum(f.calls for f in evaluation_forecasts(config, Inputs.load(config), 1)) < 2 * len(requests)
    )


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["--tasks", "sentiment"], "eval.tasks"),
        (["--method", "tests.cheats:Absent"], "cannot import"),
        (
            ["--method", "tests.cheats:Forgetful", "--tasks", "intensity", "--eval.baselines", "[]"],
            "one reply for each",
        ),
        (["--module", "smollm2-135m"], "different base_model"),
        (["--eval.arc", "absent.jsonl"], "no such file"),
        (["--eval.selection_conversations", 7], "only 5 conversations to spare"),
    ],
)
def test_bad_options_are_refused(cli, config_file, module, tmp_path, options, cause):
    status, _, err = cli("eval", "--config", config_file, "--module", module, "--out", tmp_path, *options)
    assert status == 1
    assert cause in err.splitlines()[-1]


def test_a_users_files_are_not_written_over(refusal, config_file, module, tmp_path):
    (tmp_path / "replies.jsonl").write_text("mine")
    assert "Riley did not write here" in refusal("eval", "--config", config_file, "--module", module, "--out", tmp_path)


def quick(**settings):
    small = {"baselines": [], "conversations": 8, "encoder": "sentence-transformers/all-MiniLM-L6-v2", **settings}
    return load_config("quick", {f"eval.{key}": value for key, value in small.items()})


def test_cheats_come_out_visibly_bad(tmp_path):
    cheats = [f"tests.cheats:{name}" for name in ("Opening", "Closing", "Interjection", "Echo")]
    results = evaluate(quick(tasks="wording"), tmp_path, [find_module("smollm2-135m")], cheats).results
    alarms = " ".join(results["warnings"])
    assert all(f"{name} rest on a catchphrase" in alarms for name in ("Opening", "Closing"))
    assert "Interjection rest on a stock word" in alarms
    assert "Echo rest on a copy of the message" in alarms
    assert "smollm2-135m rest on" not in alarms

    config = quick(tasks="intensity", judged_conversations=2, max_new_tokens=32)
    results = evaluate(config, tmp_path, [find_module("smollm2-135m")], ["tests.cheats:OnOff"]).results
    rho, miss = (means(results, "intensity", measure) for measure in ("rho", "error"))
    assert rho["OnOff"] < 0.2 < 0.5 < rho["smollm2-135m"]
    assert means(results, "intensity", "step")["OnOff"] > 0.9
    assert miss["OnOff"] > miss["smollm2-135m"] + 0.05


def test_a_destructive_module_lowers_arc(tmp_path):
    facts = {
        "What do bees make?": "honey",
        "What do cows give us to drink?": "milk",
        "Which organ pumps blood?": "heart",
        "Which planet do we live on?": "Earth",
        "What do we call frozen water?": "ice",
        "Which gas do people need to breathe?": "oxygen",
        "Which force pulls things down?": "gravity",
        "Which part of a plant takes up water?": "roots",
    }
    options = [f"The answer is {answer}." for answer in facts.values()]
    rows = [
        {"question": question, "choices": {"label": list("ABCDEFGH"), "text": options}, "answerKey": label}
        for question, label in zip(facts, "ABCDEFGH", strict=True)
    ]
    (tmp_path / "arc.jsonl").write_text("\n".join(map(json.dumps, rows)))
    module = load_module(find_module("smollm2-135m"))
    wrecker = tiny.random_vectors(module.config)
    with torch.no_grad():
        for vectors in wrecker.parameters():
            vectors *= 1000
    save_module(wrecker, tmp_path / "wrecker")
    config = quick(tasks="capability", arc=str(tmp_path / "arc.jsonl"), max_new_tokens=2)
    results = evaluate(config, tmp_path / "out", [tmp_path / "wrecker"]).results
    assert (
        means(results, "capability", "arc_0")["wrecker"]
        >= 0.75
        > 0.4
        > means(results, "capability", "arc_1")["wrecker"]
    )
