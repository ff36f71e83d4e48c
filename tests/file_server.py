"""A file host on the loopback interface, with the faults of real ones."""

import threading
import zlib
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class FileServer(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.files = {}
        self.content_type = "application/octet-stream"
        self.honours_ranges = True
        self.statuses = []  # errors that answer the next requests
        self.cuts = []  # how many bytes the next answers send before hanging up
        self.ranges = []  # the Range header of each request so far


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        server = self.server
        folder, _, name = self.path.rpartition("/")
        if folder == "/share":  # as SharePoint does
            return self.answer(302, {"Location": f"/private/{name}", "Set-Cookie": "a=b; Path=/"})
        server.ranges.append(self.headers["Range"])
        if folder == "/private" and self.headers["Cookie"] != "a=b":
            return self.answer(403)
        if server.statuses or name not in server.files:
            return self.answer(server.statuses.pop(0) if server.statuses else 404)
        content, status = server.files[name], 200
        tag = f'"{zlib.crc32(content)}"'
        headers = {"ETag": tag, "Content-Type": server.content_type}
        if self.headers["Range"] and server.honours_ranges and self.headers["If-Range"] == tag:
            start = int(self.headers["Range"].removeprefix("bytes=").removesuffix("-"))
            if start >= len(content):
                return self.answer(416)
            headers["Content-Range"] = f"bytes {start}-{len(content) - 1}/{len(content)}"
            content, status = content[start:], 206
        return self.answer(status, headers, content, server.cuts.pop(0) if server.cuts else None)

    def answer(self, status, headers=(), content=b"", cut=None):
        self.send_response(status)
        for name, value in dict(headers, **{"Content-Length": len(content)}).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(content[:cut])

    def log_message(self, *arguments):
        pass


@contextmanager
def serve(monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.delenv("MULTIVIEW_CAPTION_MIRROR", raising=False)
    monkeypatch.setattr("multiview_core.weights.download.RETRY.backoff_factor", 0)
    with FileServer() as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
