"""Vectors for everyday text, which differs from stories in ways that are no emotion."""

from dataclasses import replace

import torch

from riley.data.dialogues import load_dialogues
from riley.vectors.emotion_vectors import EmotionVectors
from riley.vectors.reading import by_token
from riley.vectors.subject import Subject

MESSAGES = 250
COMPONENTS = 20


def for_everyday_text(subject: Subject, vectors: EmotionVectors) -> EmotionVectors:
    """Less the directions in which ordinary messages lie furthest from the stories' mean.

    As they are, vectors also read person and register: "I feel sad." comes out nearer to happy than to sad.
    """
    vectors.check_for(subject)
    messages = [dialogue.messages[-1]["content"] for dialogue in load_dialogues(["bundled"], "train", MESSAGES)]
    found = by_token(subject, messages, vectors.origin.layers, lambda tokens: tokens.mean(dim=0, keepdim=True))
    offsets_LMH = torch.stack([means.mean(dim=0) for _, means in found], dim=1) - vectors.centre_LH[:, None]
    count = min(COMPONENTS, subject.hidden_size // 8)
    axes_LCH = torch.linalg.svd(offsets_LMH, full_matrices=False).Vh[:, :count]
    directions_LWH = vectors.directions_WLH.transpose(0, 1)
    return replace(
        vectors,
        origin=vectors.origin.model_copy(update={"components_removed": count}),
        directions_WLH=(directions_LWH - directions_LWH @ axes_LCH.mT @ axes_LCH).transpose(0, 1),
    )
