"""Headless Chromium with no network, driven by the DevTools protocol over a pair of pipes."""

import json
import os
import select
import shutil
import subprocess
from contextlib import contextmanager

import pytest

CHROMIUM = shutil.which("chromium")
needs_chromium = pytest.mark.skipif(CHROMIUM is None, reason="needs chromium on PATH")

FLAGS = [
    *("--headless", "--disable-gpu", "--no-first-run", "--window-size=1280,900"),
    *("--disable-background-networking", "--disable-component-update", "--disable-sync"),
    *("--disable-domain-reliability", "--disable-breakpad", "--metrics-recording-only"),
    *("--disable-quic", "--no-pings", "--no-proxy-server", "--host-resolver-rules=MAP * ~NOTFOUND"),
    *["--no-sandbox"] * (os.geteuid() == 0),
    "--remote-debugging-pipe",
]
CTRL, SHIFT = 2, 8
KEY_CODES = {"Enter": 13, "Tab": 9}
PATIENCE_SECONDS = 120


@contextmanager
def browse(page):
    """Open a file. The profile and any download go beside it. An error in the page fails."""
    command = [CHROMIUM, *FLAGS, f"--user-data-dir={page.parent / 'profile'}", "about:blank"]
    redirect = ["sh", "-c", 'exec "$@" 3<&0 4>&1 </dev/null >/dev/null 2>&1', "sh"]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "bufsize": 0}
    with subprocess.Popen([*redirect, *command], **pipes) as process:
        try:
            tab = Tab(process, page)
            yield tab
            for event in tab.events:
                assert event["method"] != "Runtime.exceptionThrown", event
                assert event["params"].get("entry", {}).get("level") != "error", event
        finally:
            process.terminate()


class Tab:
    def __init__(self, process, page):
        self.process, self.session, self.events, self.unread, self.sent = process, {}, [], b"", 0
        downloads = {"behavior": "allow", "downloadPath": str(page.parent), "eventsEnabled": True}
        self.call("Browser.setDownloadBehavior", **downloads)
        target = self.call("Target.createTarget", url="about:blank")
        self.session = self.call("Target.attachToTarget", flatten=True, **target)
        for domain in ("Page", "Runtime", "Log"):
            self.call(f"{domain}.enable")
        self.call("Emulation.setFocusEmulationEnabled", enabled=True)
        self.call("Page.navigate", url=page.as_uri())
        self.wait_for("Page.loadEventFired")

    def call(self, method, **params):
        self.sent += 1
        request = {"id": self.sent, "method": method, "params": params, **self.session}
        self.process.stdin.write(json.dumps(request).encode() + b"\0")
        reply = self._take(lambda message: message.get("id") == self.sent)
        assert "error" not in reply, reply
        return reply["result"]

    def wait_for(self, event, **params):
        self._take(lambda m: m.get("method") == event and params.items() <= m["params"].items())

    def run(self, script):
        """Return what the body of a JavaScript function returns."""
        reply = self.call(
            "Runtime.evaluate", expression=f"(()=>{{{script}}})()", returnByValue=True
        )
        assert "exceptionDetails" not in reply, reply
        return reply["result"].get("value")

    def reload(self):
        self.call("Page.reload")
        self.wait_for("Page.loadEventFired")

    def press(self, key, modifiers=0):
        code = KEY_CODES.get(key) or ord(key.upper())
        event = {"key": key, "windowsVirtualKeyCode": code, "modifiers": modifiers}
        self.call("Input.dispatchKeyEvent", type="keyDown", text="\r" * (key == "Enter"), **event)
        self.call("Input.dispatchKeyEvent", type="keyUp", **event)

    def type(self, text):
        self.call("Input.insertText", text=text)

    def _take(self, is_wanted):
        while not (found := list(filter(is_wanted, self.events))):
            assert select.select([self.process.stdout], [], [], PATIENCE_SECONDS)[0], "no answer"
            received = self.process.stdout.read(2**16)
            assert received, "Chromium has quit"
            *whole, self.unread = (self.unread + received).split(b"\0")
            self.events += map(json.loads, whole)
        self.events.remove(found[0])
        return found[0]
