"""The local judge that goes with a module while it chats."""

import shutil
import threading
from collections.abc import Sequence
from pathlib import Path

from riley.errors import RileyError
from riley.judges.folder import CONFIG_FILE, DEFAULT_JUDGE, OWN_JUDGE, SHIPPED, fitting_judge
from riley.judges.opening import load_local_judge
from riley.judges.protocol import Case, Judge, Judgement
from riley.messages import check_unicode
from riley.mood import Mood
from riley.state import Dial
from riley.store import atomic_folder

MAX_CHARACTERS = 20_000


class Companion:
    """It loads at its first use, and stays on the CPU, out of the engine's way. Threads can share it."""

    def __init__(self, dials: Sequence[Dial], module: Path | None, name: str | None = None) -> None:
        self.folder = fitting_judge(name or DEFAULT_JUDGE, dials, [module, module.parent] if module else [])
        self._dials = dials
        self._judge: Judge | None = None
        self._lock = threading.Lock()

    def save_with(self, module: Path) -> None:
        """Unless it ships with Riley, or the module has one already."""
        if self.folder and self.folder.parent != SHIPPED and not (module / OWN_JUDGE / CONFIG_FILE).exists():
            with atomic_folder(module / OWN_JUDGE) as staged:
                shutil.copytree(self.folder, staged, dirs_exist_ok=True)

    def read(self, case: Case) -> Judgement:
        if len(case.reply) > MAX_CHARACTERS:
            raise RileyError(f"the judge reads at most {MAX_CHARACTERS:,} characters of a text")
        check_unicode(case.reply)
        if self.folder is None:
            raise RileyError(
                "no local judge reads this module's dials; name one with --judge, or give the mood `empathy: 0`"
            )
        with self._lock:
            self._judge = self._judge or load_local_judge(self.folder, self._dials, "cpu")
            [judgement] = self._judge.judge([case])
        assert judgement is not None
        return judgement

    def next_mood(self, mood: Mood, message: str, events: Sequence[str]) -> tuple[Mood, dict[str, float]]:
        """Also what it read in the message."""
        mood.checked(self._dials).check_events(events)
        felt = self.read(Case([], message)).emotions if message.strip() and mood.listens else {}
        return mood.after(self._dials, felt, events), felt
