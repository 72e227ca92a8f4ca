"""A proxy on 127.0.0.1 in front of a real server, which can answer as other servers do."""

import contextlib
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import httpx


@contextlib.contextmanager
def proxy(upstream, interfere=lambda request: None, tls=None):
    """`interfere` may return a status, a body and headers to answer in the server's place."""
    seen = []

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            self.number = len(seen)
            seen.append(self)
            answer = interfere(self)
            if answer is None:
                real = http.get(upstream + self.path)
                answer = real.status_code, real.text, {}
            self.status, body, headers = answer
            self.send_response(self.status)
            for name, value in headers.items():
                self.send_header(name, value)
            self.end_headers()
            with contextlib.suppress(OSError):
                self.wfile.write(body.encode())

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server, httpx.Client() as http:
        if tls:
            server.socket = tls.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        try:
            yield f"http{'s' if tls else ''}://127.0.0.1:{server.server_port}", seen
        finally:
            server.shutdown()
