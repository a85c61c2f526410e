"""An OpenAI-compatible endpoint on the loopback address, for injecting faults."""

import json
import threading
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

KEY = "sk-test-0123456789"
USAGE = {"prompt_tokens": 500, "completion_tokens": 100}


def completion(content, finish_reason="stop", **message):
    text = content if content is None or isinstance(content, str) else json.dumps(content)
    return {"choices": [{"message": {"content": text, **message}, "finish_reason": finish_reason}], "usage": USAGE}


def material(body):
    return json.loads(body["messages"][-1]["content"])


def rating(body, emotions=(), flags=(), quality=1.0):
    """An answer that fits the request's schema."""
    fields = body["response_format"]["json_schema"]["schema"]["properties"]
    if "concept" in fields:
        return {"explanation": "Fine.", "concept": 1, "instruction": 2, "fluency": 2}
    return {
        "emotions": dict.fromkeys(fields["emotions"]["required"], 0) | dict(emotions),
        "flags": {flag: flag in flags for flag in fields["flags"]["required"]},
        "quality": quality,
    }


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        server = self.server
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        with server.lock:
            server.requests.append(body)
            server.keys.append(self.headers["Authorization"])
            server.active += 1
            server.most_active = max(server.most_active, server.active)
        answer = server.answer(body)
        with server.lock:
            server.active -= 1
        status, payload = answer if isinstance(answer, tuple) else (200, answer)
        data = payload if isinstance(payload, bytes) else json.dumps(payload).encode()
        with suppress(ConnectionError):  # the client has timed out
            self.send_response(status)
            self.send_header("Content-Type", "application/json")
            self.send_header("Content-Length", str(len(data)))
            self.send_header("retry-after-ms", "1")
            self.end_headers()
            self.wfile.write(data)

    def log_message(self, *arguments):
        pass


class _Server(ThreadingHTTPServer):
    request_queue_size = 128

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}/v1"
        self.lock = threading.Lock()
        self.requests, self.keys, self.active, self.most_active = [], [], 0, 0
        # Takes a request's body. It returns a completion, or a status and a payload.
        self.answer = lambda body: completion(rating(body))


@contextmanager
def running():
    with _Server() as server:
        threading.Thread(target=server.serve_forever, kwargs={"poll_interval": 0.01}, daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()


def answer_batch(folder, answer):
    """Write the output of every request in a Batch folder, and return the requests."""
    requests = [
        json.loads(line) for file in sorted(folder.glob("requests-*")) for line in file.read_bytes().splitlines()
    ]
    with (folder / "output.jsonl").open("a") as output:
        for request in reversed(requests):
            response = {"status_code": 200, "body": answer(request["body"])}
            print(json.dumps({"custom_id": request["custom_id"], "response": response, "error": None}), file=output)
    return requests
