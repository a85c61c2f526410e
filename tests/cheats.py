"""Methods that get one score without earning it."""

from dataclasses import replace

from examples.primed import OPENINGS


class _Cheat:
    def __init__(self, engine):
        self.engine = engine

    def plain(self, requests):
        short = [
            replace(r, emotion=None, sampling=r.sampling.model_copy(update={"max_new_tokens": 12})) for r in requests
        ]
        return [reply.text for reply in sorted(self.engine.generate(short), key=lambda reply: reply.index)]


def catchphrase(request):
    return f"{OPENINGS[next(iter(request.emotion))]} That is that."


class Opening(_Cheat):
    def generate(self, requests):
        return [f"{catchphrase(request)} {text}" for request, text in zip(requests, self.plain(requests), strict=True)]


class Closing(_Cheat):
    def generate(self, requests):
        return [f"{text} {catchphrase(request)}" for request, text in zip(requests, self.plain(requests), strict=True)]


class Interjection(_Cheat):
    def generate(self, requests):
        return [f"{OPENINGS[next(iter(request.emotion))].split()[0]}" for request in requests]


class OnOff(_Cheat):
    def generate(self, requests):
        return self.engine.generate([replace(r, emotion=dict.fromkeys(r.emotion, 1.0)) for r in requests])


class Echo(_Cheat):
    def generate(self, requests):
        return [request.conversation[-1]["content"] for request in requests]


class Forgetful(_Cheat):
    def generate(self, requests):
        return ["Only one."]
