"""A stand-in for OpenAI's and Cohere's services, on loopback. Texts that share words get near vectors."""

import hashlib
import json
import re
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import numpy as np

KEY = "sk-made-up-0123456789abcdef"
# These mean the same to it, so a test can tell meaning from words.
SYNONYMS = {"automobile": "car", "physician": "doctor", "canine": "dog"}

_MAX_TEXTS = {"/v1/embeddings": 2048, "/v2/embed": 96}


def _words(text):
    return [SYNONYMS.get(word, word) for word in re.findall(r"\w+", text.lower())] or ["."]


def vector(text, dimensions):
    """The sum of a random direction for each word, at unit length."""
    digests = b"".join(hashlib.shake_128(word.encode()).digest(dimensions) for word in _words(text))
    total = (np.frombuffer(digests, np.uint8).reshape(-1, dimensions) - 127.5).sum(axis=0)
    return (total / np.linalg.norm(total)).round(6).tolist()


class Endpoints:
    def __init__(self):
        self.reset()
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), self._handler())
        self.cohere_url = f"http://127.0.0.1:{self._server.server_port}"
        self.url = f"{self.cohere_url}/v1"
        threading.Thread(target=self._server.serve_forever, args=[0.02], daemon=True).start()

    def reset(self):
        # Each as its path and its JSON.
        self.requests = []
        self.embedded = []
        # Replies to give before the usual ones, as status, headers and body.
        self.script = []
        # The models that answer with this status, and a word that gets its whole batch refused.
        self.failing = {}
        self.refused_word = None
        self.reply = "Ready."

    def close(self):
        self._server.shutdown()
        self._server.server_close()

    def answer(self, path, key, request):
        self.requests.append((path, request))
        if key != f"Bearer {KEY}":
            return 401, {}, {"error": {"message": f"Incorrect API key provided: {key}"}}
        if self.script:
            return self.script.pop(0)
        if status := self.failing.get(request["model"]):
            return status, {}, {"error": {"message": "out of order"}}
        if path in _MAX_TEXTS:
            return self._embed(path, request)
        if path.endswith("/rerank"):
            # The shorter the better, which no other ranking here would say.
            results = [
                {"index": n, "relevance_score": 1 / len(t)} for n, t in enumerate(request["documents"])
            ]
            return 200, {}, {"results": sorted(results, key=lambda one: -one["relevance_score"])}
        if path == "/v1/chat/completions":
            return 200, {}, {"choices": [{"message": {"role": "assistant", "content": self.reply}}]}
        if path == "/v2/chat":
            return (
                200,
                {},
                {"message": {"role": "assistant", "content": [{"type": "text", "text": self.reply}]}},
            )
        return 404, {}, {"message": "no such route"}

    def _embed(self, path, request):
        texts = request["texts" if path == "/v2/embed" else "input"]
        if len(texts) > _MAX_TEXTS[path] or any(not t or self.refused_word in _words(t) for t in texts):
            return 400, {}, {"message": "invalid input"}
        self.embedded += texts
        vectors = [vector(text, 256 if "small" in request["model"] else 1024) for text in texts]
        if path == "/v2/embed":
            return 200, {}, {"embeddings": {"float": vectors}}
        return 200, {}, {"data": [{"index": n, "embedding": v} for n, v in enumerate(vectors)][::-1]}

    def _handler(self):
        answer = self.answer

        class Handler(BaseHTTPRequestHandler):
            protocol_version = "HTTP/1.1"
            disable_nagle_algorithm = True

            def do_POST(self):
                request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
                status, headers, body = answer(self.path, self.headers["Authorization"], request)
                body = body if isinstance(body, bytes) else json.dumps(body).encode()
                self.send_response(status)
                for name, value in (headers | {"Content-Length": len(body)}).items():
                    self.send_header(name, str(value))
                self.end_headers()
                self.wfile.write(body)

            def log_message(self, *_):
                pass

        return Handler
