"""Stands in front of OpenSearch, to give the faults that it won't give on demand."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple

import urllib3


class Request(NamedTuple):
    method: str
    path: str
    headers: dict
    body: bytes

    @property
    def is_bulk(self):
        return "/_bulk" in self.path

    @property
    def ids(self):
        return [json.loads(line)["create"]["_id"] for line in self.body.splitlines()[::2]]


class Gateway:
    """`answer(request)` gives a status, a body and perhaps headers, or None to hang up."""

    def __init__(self, upstream=None, *, tls=None):
        self.upstream = upstream
        self.requests = []
        self.answer = self.forward
        self._pool = urllib3.PoolManager(retries=False, maxsize=4)
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), self._handler())
        if tls:
            self._server.socket = tls.wrap_socket(self._server.socket, server_side=True)
        self.url = f"{'https' if tls else 'http'}://127.0.0.1:{self._server.server_port}"
        threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()

    def forward(self, request):
        if self.upstream is None:
            return 200, {}
        headers = {"Content-Type": request.headers["Content-Type"]}
        response = self._pool.request(
            request.method, self.upstream + request.path, body=request.body or None, headers=headers
        )
        return response.status, response.json()

    def on_bulk(self, answer):
        self.answer = lambda request: answer(request) if request.is_bulk else self.forward(request)

    def _handler(gateway):
        class Handler(BaseHTTPRequestHandler):
            def handle_request(self):
                body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
                request = Request(self.command, self.path, dict(self.headers), body)
                gateway.requests.append(request)
                if (answer := gateway.answer(request)) is None:
                    return
                status, content, *headers = answer
                data = content if isinstance(content, bytes) else json.dumps(content).encode()
                self.send_response(status)
                for name, value in (("Content-Length", len(data)), *headers):
                    self.send_header(name, value)
                self.end_headers()
                self.wfile.write(data)

            do_GET = do_PUT = do_POST = handle_request

            def log_message(self, *_):
                pass

        return Handler

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._server.shutdown()
        self._server.server_close()
