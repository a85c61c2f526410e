"""`riley chat`: one reply, or an interactive chat."""

import contextlib
import re
import sys
from argparse import ArgumentParser, Namespace
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

from riley.cli import options
from riley.cli.terminal import printable
from riley.config import Sampling
from riley.config.yaml_files import parse_yaml
from riley.engines.protocol import Reply, Request
from riley.errors import RileyError, located, suggest
from riley.messages import Message, parse_conversation
from riley.mood import Mood
from riley.progress import note
from riley.state import State, format_state, parse_state

if TYPE_CHECKING:
    from riley.api import Riley

COMMANDS = {
    "/emotion": "show the state, or set it: /emotion joy=0.8,calm=0.2 or /emotion neutral",
    "/event": "report one of the mood's events with the next message: /event gift",
    "/mood": "print the mood, as JSON that --mood reads",
    "/reset": "forget the conversation",
    "/help": "list the commands and the dials",
    "/quit": "leave, as Ctrl-D does",
}


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("message", nargs="?", help="leave it out for an interactive chat")
    parser.add_argument("--system", help="a system prompt, such as a persona")
    parser.add_argument("--mood", type=Path, metavar="FILE", help="YAML or JSON: the state then moves with each turn")
    options.add_emotion_option(parser)
    options.add_judge_option(parser)
    options.add_sampling_options(parser)
    options.add_model_options(parser)


def run(arguments: Namespace) -> None:
    dials = options.module_dials(arguments)
    state, mood = options.state_option(arguments, dials), None
    if arguments.mood:
        with located(arguments.mood):
            mood = Mood.parse(parse_yaml(arguments.mood.read_bytes())).checked(dials)
        state = state if arguments.emotion else parse_state(mood.state, dials)
    sampling = options.sampling_option(arguments)
    if arguments.message is not None:
        parse_conversation(arguments.message)
    persona = [{"role": "system", "content": arguments.system}] if arguments.system else []
    chat = _Chat(options.load_model(arguments), state, sampling, persona, mood)
    if arguments.message is None:
        chat.converse()
    else:
        chat.answer(arguments.message)


@dataclass
class _Chat:
    model: "Riley"
    state: State
    sampling: Sampling
    persona: list[Message]
    mood: Mood | None  # as it started; `state` is where it is now
    history: list[Message] = field(default_factory=list)
    events: list[str] = field(default_factory=list)

    def answer(self, text: str) -> None:
        turns = [*self.history, {"role": "user", "content": text}]
        state = self.state
        if self.mood:
            state = parse_state(
                self.model.next_mood(self._mood_now(), text, self.events).state, self.model.config.dials
            )
            note(f"mood: {format_state(state)}")
        for piece in self.model.engine.stream(Request(self.persona + turns, state, self.sampling)):
            if isinstance(piece, Reply):
                print(flush=True)
                self.history = [*turns, {"role": "assistant", "content": piece.text}]
                self.state, self.events = state, []
                if piece.finish_reason == "length":
                    note(f"(cut off at {self.sampling.max_new_tokens} tokens; --max-new-tokens raises the limit)")
            else:
                print(printable(piece), end="", flush=True)

    def converse(self) -> None:
        at_terminal = sys.stdin.isatty() and sys.stdout.isatty()
        if at_terminal:
            with contextlib.suppress(ImportError):  # line editing; Windows has its own
                import readline  # noqa: F401
            self._command("/help", "")
        while True:
            try:
                if not self._take_turn(input(f"[{format_state(self.state)}] > " if at_terminal else "").strip()):
                    return
            except EOFError:
                return
            except UnicodeDecodeError as error:
                raise RileyError(f"the input is not {error.encoding} text") from None
            except RileyError as error:
                # A script that pipes lines in cannot react, and would go on under the wrong state.
                if not at_terminal:
                    raise
                full = self.history and "context" in str(error)
                note(f"error: {error}{'; /reset starts afresh' if full else ''}")
            except KeyboardInterrupt:
                if not at_terminal:
                    raise
                note("\n(this turn is forgotten; /quit or Ctrl-D leaves)")

    def _take_turn(self, line: str) -> bool:
        """Returns whether to go on."""
        if command := re.fullmatch(r"(/[a-zA-Z]+)(?:[\s=:]+(.*))?", line):
            if command[1].lower() in ("/quit", "/exit"):
                return False
            self._command(command[1].lower(), command[2] or "")
        elif line:
            self.answer(line)
        return True

    def _command(self, command: str, argument: str) -> None:
        if command == "/emotion":
            self.state = parse_state(argument, self.model.config.dials) if argument else self.state
            note(f"state: {format_state(self.state)}")
        elif command == "/event":
            self.events += self._mood_now().check_events([argument])
        elif command == "/mood":
            print(self._mood_now().model_dump_json())
        elif command == "/reset":
            self.history, self.events = [], []
            self.state = parse_state(self.mood.baseline, self.model.config.dials) if self.mood else self.state
        elif command == "/help":
            note("\n".join(f"{name:9} {summary}" for name, summary in COMMANDS.items()))
            note(f"dials: {', '.join(self.model.dials)}")
        else:
            raise RileyError(f"unknown command {command}{suggest(command, COMMANDS)}")

    def _mood_now(self) -> Mood:
        if self.mood is None:
            raise RileyError("this chat has no mood; start it with --mood FILE")
        return self.mood.model_copy(update={"state": self.state})
