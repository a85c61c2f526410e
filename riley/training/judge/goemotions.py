"""An emotion encoder for evaluation. It learns from GoEmotions alone, so nothing that trained a module shapes it."""

from pathlib import Path
from random import Random

import numpy as np
import torch
from sklearn.metrics import f1_score, roc_auc_score
from transformers import AutoModelForSequenceClassification

from riley.base.loading import BaseSource, pick_device
from riley.config import RunConfig
from riley.data.goemotions import LABELS, load_goemotions
from riley.encoders import LabelEncoder
from riley.errors import RileyError
from riley.judges.reader import Encoded, collate
from riley.runs import EMOTION_ENCODER, is_done, locked, write_recipe
from riley.store import atomic_folder, digest, open_store, write_json
from riley.training.judge.dials import AGREEMENT_FILE
from riley.training.judge.fitting import Target, fit, load_for_fitting, with_adapter

ENCODER = "FacebookAI/roberta-base"


def train_goemotions_encoder(config: RunConfig, out: Path) -> Path:
    """One pass, saved as a plain transformers classifier."""
    settings, folder = config.judge_training, out / EMOTION_ENCODER
    if settings.goemotions is None:
        raise RileyError("judge_training.goemotions must name the data set")
    comments, test = (load_goemotions(settings.goemotions, split) for split in ("train", "test"))
    comments = Random(config.seed).sample(comments, min(len(comments), settings.comments or len(comments)))
    scores = [[float(label in comment.labels) for label in LABELS] for comment in comments]
    source = BaseSource(settings.encoder or ENCODER, role="encoder").pinned()
    recipe = {
        "data": digest([comment.text for comment in comments], scores),
        "encoder": source.fingerprint(),
        "settings": settings.model_dump(include={"rank", "learning_rate", "batch_size"}) | {"seed": config.seed},
    }
    with locked(out):
        if is_done(folder, recipe):
            return folder
        device = pick_device(config.device)
        torch.manual_seed(config.seed)
        tokenizer, classifier = load_for_fitting(
            AutoModelForSequenceClassification,
            source,
            id2label=dict(enumerate(LABELS)),
            problem_type="multi_label_classification",
        )
        model = with_adapter(classifier, "classifier", settings.rank).to(device)
        tokens = tokenizer([comment.text for comment in comments], truncation=True)["input_ids"]
        targets = [Target((ids, [], []), row, [1.0] * len(LABELS)) for ids, row in zip(tokens, scores, strict=True)]

        def logits(texts: list[Encoded]) -> torch.Tensor:
            batch = collate(texts, tokenizer.pad_token_id, device)
            return model(input_ids=batch["input_ids"], attention_mask=batch["attention_mask"]).logits

        fit(model, logits, [targets], settings, config.seed)
        with atomic_folder(folder) as staged:
            model.merge_and_unload().save_pretrained(staged)
            tokenizer.save_pretrained(staged)
            with open_store(None) as store:
                read = LabelEncoder(str(staged), config.device, store)([comment.text for comment in test])
            true = np.array([[label in comment.labels for label in LABELS] for comment in test])
            seen = true.any(axis=0) & ~true.all(axis=0)
            figures = {
                "comments": len(test),
                "macro_auroc": float(roc_auc_score(true[:, seen], read[:, seen])),
                "macro_f1": float(f1_score(true, read >= 0.5, average="macro", zero_division=0)),
                "micro_f1": float(f1_score(true, read >= 0.5, average="micro", zero_division=0)),
            }
            write_json(staged / AGREEMENT_FILE, {"goemotions": figures})
            write_recipe(staged, recipe)
    return folder
