"""Drives a headless Chromium through its DevTools protocol, over a pair of pipes."""

import json
import os
import select
import subprocess
import time
from pathlib import Path
from typing import Any

PATIENCE = 120  # seconds


class Chromium:
    def __init__(self, profile: Path) -> None:
        flags = [
            "--headless",
            "--remote-debugging-pipe",
            "--disable-gpu",
            "--disable-dev-shm-usage",
            "--disable-background-networking",
            "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
            f"--user-data-dir={profile}",
        ]
        if os.geteuid() == 0:
            flags.append("--no-sandbox")  # it does not start as root otherwise
        # Chromium reads commands from descriptor 3, and answers on 4.
        launch = 'exec chromium "$@" 3<&0 4>&1 </dev/null >/dev/null 2>&1'
        self.process = subprocess.Popen(
            ["sh", "-c", launch, "sh", *flags], stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0
        )
        self.events: list[dict[str, Any]] = []
        self.unread = b""
        self.calls = 0
        self.session: dict[str, str] = {}
        target = self.call("Target.createTarget", url="about:blank")
        self.session = self.call("Target.attachToTarget", flatten=True, **target)

    def close(self) -> None:
        self.process.terminate()
        self.process.communicate(timeout=PATIENCE)

    def receive(self) -> dict[str, Any]:
        assert self.process.stdout
        while b"\0" not in self.unread:
            is_ready = select.select([self.process.stdout], [], [], PATIENCE)[0]
            piece = self.process.stdout.read(1 << 16) if is_ready else b""
            if not piece:
                raise RuntimeError("Chromium has ended, or does not answer")
            self.unread += piece
        text, self.unread = self.unread.split(b"\0", 1)
        return dict(json.loads(text))

    def call(self, method: str, **parameters: Any) -> Any:
        assert self.process.stdin
        self.calls += 1
        command = {"id": self.calls, "method": method, "params": parameters, **self.session}
        self.process.stdin.write(json.dumps(command).encode() + b"\0")
        while (message := self.receive()).get("id") != self.calls:
            self.events.append(message)
        if "error" in message:
            raise RuntimeError(f"{method}: {message['error']}")
        return message["result"]

    def evaluate(self, script: str) -> Any:
        answer = self.call("Runtime.evaluate", expression=script, returnByValue=True, userGesture=True)
        if "exceptionDetails" in answer:
            raise RuntimeError(f"{script}: {answer['result']}")
        return answer["result"].get("value")

    def wait_until(self, condition: str) -> None:
        deadline = time.monotonic() + PATIENCE
        while not self.evaluate(condition):
            if time.monotonic() > deadline:
                raise TimeoutError(f"{condition}; the page says: {self.evaluate('document.body.innerText')}")
            time.sleep(0.05)
