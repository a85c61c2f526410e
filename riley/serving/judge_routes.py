"""The routes that need the local judge: reading a reply, and a mood's next turn. Neither keeps anything."""

import asyncio
from collections.abc import Callable
from typing import Any

from pydantic import Field

from riley.config import Settings
from riley.errors import RileyError
from riley.judges.companion import Companion
from riley.judges.protocol import Case
from riley.messages import parse_conversation
from riley.mood import Mood
from riley.serving.errors import ApiError
from riley.state import FIELD

JUDGE_ROUTE = "/v1/riley/judge"
MOOD_ROUTE = "/v1/riley/mood"
MAX_WAITING = 64
MAX_BODY_BYTES = 2**17


class _Reading(Settings):
    messages: list[Any] = []
    reply: str


class _Turn(Settings):
    mood: Mood = Mood()
    message: str = ""
    events: list[str] = Field([], fail_fast=True)


class JudgeRoutes:
    def __init__(self, companion: Companion) -> None:
        self.companion = companion
        self.handlers: dict[str, Callable[[Any], dict[str, Any]]] = {JUDGE_ROUTE: self._judge, MOOD_ROUTE: self._mood}
        self._waiting = 0
        self._turn = asyncio.Lock()  # or waiting requests would take every thread from the chats

    async def answer(self, route: str, body: dict[str, Any]) -> dict[str, Any]:
        if self._waiting >= MAX_WAITING:
            raise ApiError(429, f"{MAX_WAITING} requests are already waiting for the judge")
        self._waiting += 1
        try:
            async with self._turn:
                return await asyncio.to_thread(self.handlers[route], body)
        except RileyError as error:
            raise ApiError(400, str(error)) from None
        finally:
            self._waiting -= 1

    def _judge(self, body: object) -> dict[str, Any]:
        asked = _Reading.parse(body)
        return self.companion.read(
            Case(asked.messages and parse_conversation(asked.messages), asked.reply)
        ).model_dump()

    def _mood(self, body: object) -> dict[str, Any]:
        turn = _Turn.parse(body)
        mood, felt = self.companion.next_mood(turn.mood, turn.message, turn.events)
        return {"mood": mood.model_dump(), FIELD: mood.state, "felt": felt}
