"""A file host on the loopback interface, with the faults of real ones."""

import threading
import time
import zlib
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from unittest.mock import Mock

from huggingface_hub import close_session, constants


class FileServer(ThreadingHTTPServer):
    def __init__(self, handler=None):
        super().__init__(("127.0.0.1", 0), handler or Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.files = {}
        self.content_type = "application/octet-stream"
        self.honours_ranges = True
        self.statuses = []  # errors that answer the next requests
        self.cuts = []  # how many bytes the next answers send before hanging up
        self.retry_after = {}  # the header that comes with each error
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
            status = server.statuses.pop(0) if server.statuses else 404
            return self.answer(status, server.retry_after)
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
        self.wfile.write(content[:cut] if self.command == "GET" else b"")

    def log_message(self, *arguments):
        pass


class Hub(FileServer):
    """The Hugging Face hub, where every name is that of one repository."""

    def __init__(self):
        super().__init__(HubHandler)
        self.commits, self.failing = {}, {}

    def commit(self, files):
        self.main = f"{len(self.commits) + 1:040x}"
        self.commits[self.main] = files
        return self.main


class HubHandler(Handler):
    def do_GET(self):
        hub = self.server
        revision, _, name = self.path.partition("/resolve/")[2].partition("/")
        commit = hub.main if revision == "main" else revision
        if name in hub.failing:
            return self.answer(hub.failing[name], hub.retry_after)
        if commit not in hub.commits:
            return self.answer(404, {"X-Error-Code": "RevisionNotFound"})
        if (content := hub.commits[commit].get(name)) is None:
            return self.answer(404, {"X-Error-Code": "EntryNotFound", "X-Repo-Commit": commit})
        headers = {"ETag": f'"{zlib.crc32(content)}"', "X-Repo-Commit": commit}
        return self.answer(200, headers, content)

    do_HEAD = do_GET


@contextmanager
def serve_hub(monkeypatch, cache):
    with serve(monkeypatch, Hub) as hub:
        template = hub.url + "/{repo_id}/resolve/{revision}/{filename}"
        monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
        monkeypatch.setattr(constants, "ENDPOINT", hub.url)
        monkeypatch.setattr(constants, "HF_HUB_CACHE", str(cache))
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
        monkeypatch.setattr(constants, "HF_HUB_DISABLE_TELEMETRY", True)
        monkeypatch.setattr("huggingface_hub.utils._http.time", Mock(wraps=time, sleep=Mock()))
        close_session()  # its client has read the variables for proxies
        try:
            yield hub
        finally:
            close_session()


@contextmanager
def serve(monkeypatch, kind=FileServer):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.delenv("MULTIVIEW_CAPTION_MIRROR", raising=False)
    monkeypatch.setattr("multiview_core.weights.download.RETRY.backoff_factor", 0)
    with kind() as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
