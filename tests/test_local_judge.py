import json
import shutil
from random import Random

import pytest
import torch
from transformers import AutoConfig, AutoModel

from riley import RileyError
from riley.config import load_config
from riley.data.corpus import load_corpus
from riley.data.goemotions import LABELS, Comment, load_goemotions
from riley.encoders import LabelEncoder
from riley.judges.cases import BUNDLED_LABELS, read_labelled
from riley.judges.folder import find_judge
from riley.judges.local import LocalJudge
from riley.judges.protocol import FLAGS, Case, Judgement
from riley.judges.reader import Reader
from riley.store import open_store
from riley.training.judge import lessons
from riley.training.judge.agreement import agreement
from riley.training.judge.dials import train_judge
from tests import tiny

ASKED = [{"role": "user", "content": "What is the capital of France?"}]
pytestmark = pytest.mark.usefixtures("fresh_accelerate")


@pytest.fixture(scope="module")
def shipped():
    return LocalJudge(find_judge("emotions"), device="cpu")


@pytest.fixture(scope="module")
def goemotions(tmp_path_factory):
    """In the authors' layout. Joy is written with j's, and neutral with n's."""
    folder = tmp_path_factory.mktemp("goemotions")
    for name in ("train", "dev", "test"):
        rows = [
            f"{letter * (3 + n % 9)}\t{label}\tid{n}" for n in range(150) for letter, label in (("j", 17), ("n", 27))
        ]
        (folder / f"{name}.tsv").write_text("\n".join([*rows, '"None, ""quoted"""\t0,17\tq']))
    return folder


@pytest.fixture(scope="module")
def config(tmp_path_factory, encoder_folder, goemotions):
    """Dials that mean a's and z's, in a corpus and in labels."""
    folder, random = tmp_path_factory.mktemp("lessons"), Random(0)
    with (folder / "corpus.jsonl").open("w") as corpus, (folder / "labels.jsonl").open("w") as labels:
        for n in range(120):
            texts = {"ay": "aa " * random.randint(2, 6) + "a.", "zed": "zz " * random.randint(2, 6) + "z."}
            replies = [{"emotion": {name: 1}, "text": text} for name, text in texts.items()]
            print(json.dumps({"prompt": f"Message {n}", "replies": replies}), file=corpus)
            for name, text in [*texts.items(), (None, "#?#?#")]:
                flags = {flag: flag == "senseless" and not name for flag in FLAGS}
                label = {
                    "emotions": {dial: float(dial == name) for dial in texts},
                    "flags": flags,
                    "quality": float(bool(name)),
                }
                print(json.dumps({"prompt": f"Message {n}", "reply": text, **label}), file=labels)
    training = {"encoder": str(encoder_folder), "labels": folder / "labels.jsonl", "goemotions": str(goemotions)}
    overrides = {f"judge_training.{key}": value for key, value in {**training, "learning_rate": 0.01}.items()}
    dials = [{"name": "ay"}, {"name": "zed", "goemotions": ["joy"]}]
    return load_config(overrides={"corpus": folder / "corpus.jsonl", "dials": dials, "device": "cpu", **overrides})


def test_a_judge_learns_any_dials(config, tmp_path, device):
    config = config.model_copy(update={"device": device.type})
    folder = train_judge(config, tmp_path)
    figures = json.loads((folder / "agreement.json").read_text())
    assert figures["test"]["strongest_named"] == 1
    assert figures["test"]["gate_auroc"] > 0.99
    assert figures["goemotions"]["auroc_by_dial"]["zed"] > 0.95
    [judgement] = LocalJudge(folder, device=device.type).judge([Case([], "aa aa a.")])
    assert judgement.emotions["ay"] > 0.7 > 0.3 > judgement.emotions["zed"]

    assert train_judge(config, tmp_path) == folder
    with pytest.raises(RileyError, match="made with different"):
        train_judge(config.model_copy(update={"seed": 1}), tmp_path)
    with pytest.raises(RileyError, match="cannot read 'joy'"):
        LocalJudge(folder, tiny.DIALS)


def test_the_emotion_encoder_learns_from_goemotions_alone(cli, goemotions, tmp_path):
    encoder_folder = tiny.save_encoder(
        tmp_path / "bert", initializer_range=0.2
    )  # so that its first token sees the rest
    settings = {
        "task": "goemotions",
        "goemotions": goemotions,
        "encoder": encoder_folder,
        "learning_rate": 0.01,
        "batch_size": 2,
    }
    flags = [part for key, value in settings.items() for part in (f"--judge_training.{key}", value)]
    status, out, err = cli("train", "judge", "--out", tmp_path, *flags)
    assert status == 0, err
    with open_store(None) as store:
        joyful, plain = LabelEncoder(out.strip(), "cpu", store)(["jjjjj", "nnnnn"])
    assert (LABELS[joyful.argmax()], LABELS[plain.argmax()]) == ("joy", "neutral")


def test_goemotions_is_read_as_its_authors_wrote_it(goemotions):
    assert load_goemotions(str(goemotions), "development")[-1] == Comment('None, "quoted"', {"admiration", "joy"})


def test_comments_with_unmapped_labels_teach_nothing():
    comments = [
        Comment("a", frozenset({"fear"})),
        Comment("b", frozenset({"love"})),
        Comment("c", frozenset({"neutral"})),
    ]
    fearful, neutral = lessons.from_comments(comments, tiny.DIALS)
    assert [name for name, value in fearful.emotions.items() if value] == ["anxiety"]
    assert "calm" not in neutral.emotions  # GoEmotions cannot tell that it is absent


def test_agreement_is_perfect_on_planted_labels_and_chance_on_shuffled_ones():
    random = Random(0)

    def label():
        emotions = {dial.name: 0.0 for dial in tiny.DIALS} | {random.choice(tiny.DIALS).name: random.uniform(0.2, 1)}
        sound = random.random() < 0.5
        return Judgement(emotions=emotions, flags={"senseless": not sound}, quality=float(sound))

    labels = [label() for _ in range(2000)]
    for judgements, expected in ((labels, (1, 1, 1)), (random.sample(labels, len(labels)), (1 / 8, 0, 0.5))):
        figures = agreement(list(zip(labels, judgements, strict=True)), tiny.DIALS)
        assert [figures[key] for key in ("strongest_named", "spearman", "gate_auroc")] == pytest.approx(
            expected, abs=0.04
        )


def test_the_bundled_labels_are_split_by_conversation():
    splits = {}
    for row in (labelled := read_labelled(BUNDLED_LABELS)):
        assert splits.setdefault(json.dumps(row.case.messages), row.split) == row.split
    assert sum(row.split == "train" for row in labelled) > 1500


@pytest.mark.download
def test_the_shipped_judge_has_the_figures_of_its_card(shipped):
    held_out = [row for row in read_labelled(BUNDLED_LABELS) if row.split == "test"]
    figures = agreement(
        list(zip((r.judgement for r in held_out), shipped.judge(r.case for r in held_out), strict=True)), tiny.DIALS
    )
    recorded = json.loads((find_judge("emotions") / "agreement.json").read_text())["test"]
    for key in ("strongest_named", "spearman", "gate_auroc"):
        assert figures[key] == pytest.approx(recorded[key], abs=0.01)


@pytest.mark.download
@pytest.mark.parametrize(
    ("flag", "reply"),
    [
        (None, "The capital of France is Paris."),
        ("repetitive", "It is Paris. It is Paris. It is Paris. It is Paris."),
        ("cut_off", "The capital of France is Paris, which lies on the"),
        ("announcing", "I feel so happy."),
        ("off_topic", " "),
    ],
)
def test_the_shipped_gate_names_each_fault(shipped, flag, reply):
    [judgement] = shipped.judge([Case(ASKED, reply)])
    assert judgement.flags[flag] if flag else judgement.passed
    assert (judgement.quality > 0.5) == (flag is None)


@pytest.mark.download
def test_the_shipped_gate_fails_most_replies_to_another_conversation(shipped):
    dialogues = [dialogue for dialogue in load_corpus(None, tiny.DIALS) if dialogue.split == "test"]

    def passing(others):
        cases = (Case(d.messages, other.replies[0].text) for d, other in zip(dialogues, others, strict=True))
        return sum(judgement.passed for judgement in shipped.judge(cases)) / len(dialogues)

    assert passing(dialogues[1:] + dialogues[:1]) < 0.2 < 0.75 < passing(dialogues)


@pytest.mark.download
def test_the_shipped_judge_reads_the_reply_and_all_of_it(shipped):
    upset = [{"role": "user", "content": "Ugh, seriously, this is ridiculous. I am sick of it!"}]
    plain, rant = "The parcel arrives on Monday. ", "Ugh, seriously, this is ridiculous. Stop wasting my time. "
    unmoved, late = shipped.judge([Case(upset, plain), Case([], plain * 100 + rant * 100)])
    assert unmoved.emotions["irritation"] < 0.2 < late.emotions["irritation"]


@pytest.mark.download
def test_the_command_scores_any_texts(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "t.csv").write_text(
        'Text;quality\n"Hooray, what wonderful news!";high\nOh no, what if it goes wrong?;low'
    )
    status, out, _ = cli("judge", "t.csv")
    rows = [json.loads(line) for line in out.splitlines()]
    assert [max(row["emotions"], key=row["emotions"].get) for row in rows] == ["joy", "anxiety"]
    assert (status, rows[0]["input_quality"], list(rows[0]["flags"])) == (0, "high", list(FLAGS))
    assert [path.name for path in tmp_path.iterdir()] == ["t.csv"]


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ({"text": 3}, "expected a text to judge"),
        ({"text": "a", "reply": "b"}, "not both"),
        ({"messages": ASKED}, "do not end with the assistant's"),
        ({"text": "x" * 100_001}, "longer than 100,000"),
    ],
)
def test_bad_rows_are_refused(refusal, tmp_path, row, cause):
    (tmp_path / "t.jsonl").write_text(json.dumps(row))
    assert cause in refusal("judge", tmp_path / "t.jsonl")


@pytest.mark.download
@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("riley_judge.json", '{"format_version": 2}', "newer"),
        ("adapter_model.safetensors", "cut", "cannot load the judge"),
    ],
)
def test_a_damaged_or_newer_judge_is_refused(refusal, tmp_path, name, content, cause):
    shutil.copytree(find_judge("emotions"), tmp_path / "judge")
    (tmp_path / "judge" / name).write_text(content)
    (tmp_path / "t.txt").write_text("Hello")
    assert cause in refusal("judge", tmp_path / "t.txt", "--judge.local", tmp_path / "judge")


@pytest.mark.parametrize("length", [5, 40, 100])
def test_deberta_reads_the_same_with_only_the_distances_in_use(length):
    shape = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2}
    relative = {
        "relative_attention": True,
        "position_buckets": 64,
        "pos_att_type": ["c2p", "p2c"],
        "share_att_key": True,
    }
    encoder = AutoModel.from_config(
        AutoConfig.for_model("deberta-v2", vocab_size=50, initializer_range=0.5, **shape, **relative)
    )
    tokens = torch.randint(50, (2, length))
    expected = encoder.eval()(tokens).last_hidden_state
    assert torch.allclose(Reader(encoder, 1).encoder(tokens).last_hidden_state, expected, atol=1e-5)
    assert encoder.encoder.layer[0].attention.self.pos_ebd_size == min(length, 64)
