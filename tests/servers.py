"""Stand-ins for Neuronpedia and for model servers, on loopback."""

import json
import threading
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


@contextmanager
def listening(answer):
    """Yields the address. `answer` takes (path, headers, body) and gives (status, body[, headers]) or hangs up."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            sent = self.rfile.read(int(self.headers.get("content-length", 0)))
            if found := answer(self.path, self.headers, json.loads(sent or "null")):
                status, body, *headers = found
                with suppress(ConnectionError):
                    self.send_response(status)
                    for header in dict(*headers).items():
                        self.send_header(*header)
                    self.end_headers()
                    self.wfile.write((body if isinstance(body, str) else json.dumps(body)).encode())

        do_POST = do_HEAD = do_GET

        def log_message(self, *_):
            pass

    class Server(ThreadingHTTPServer):
        request_queue_size = 128

    with Server(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


@contextmanager
def serving(answer):
    """Neuronpedia. `answer` takes a feature's number. Yields the address and the requests so far."""
    seen = []

    def logged(path, headers, _body):
        seen.append((path, headers.get("x-api-key")))
        return answer(int(path.rpartition("/")[2]))

    with listening(logged) as address:
        yield address, seen


def explained(*texts):
    return 200, {"explanations": [{"description": text} for text in texts]}
