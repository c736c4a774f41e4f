"""usage: browser.py PAGE_FOLDER CHAR_RNN, as `./run portability browser` calls it.

Uses the page of examples/web as a visitor would, and leaves screenshot.png in its folder.
"""

import base64
import functools
import http.server
import json
import re
import subprocess
import sys
import tempfile
import threading
import time
import unittest
from pathlib import Path

from chromium import PATIENCE, Chromium


class QuietFiles(http.server.SimpleHTTPRequestHandler):
    def log_message(self, *arguments: object) -> None:
        pass


def element(name: str) -> str:
    return f"document.getElementById('{name}')"


class Page(unittest.TestCase):
    browser: Chromium
    work: Path
    address: str

    @classmethod
    def setUpClass(cls) -> None:
        files = functools.partial(QuietFiles, directory=sys.argv[1])
        server = http.server.ThreadingHTTPServer(("127.0.0.1", 0), files)
        threading.Thread(target=server.serve_forever, daemon=True).start()
        cls.address = f"http://127.0.0.1:{server.server_port}/"
        cls.work = Path(cls.enterClassContext(tempfile.TemporaryDirectory(ignore_cleanup_errors=True)))
        cls.browser = Chromium(cls.work / "profile")
        cls.addClassCleanup(cls.browser.close)
        cls.browser.call("Network.enable")
        cls.browser.call("Runtime.enable")
        cls.browser.call("Browser.setDownloadBehavior", behavior="allow", downloadPath=str(cls.work))
        cls.browser.call(
            "Emulation.setDeviceMetricsOverride", width=960, height=600, deviceScaleFactor=1, mobile=False
        )

    def setUp(self) -> None:
        self.browser.call("Page.navigate", url=self.address)
        self.browser.wait_until(f"{element('status')}?.textContent === 'Press Train.'")

    def tearDown(self) -> None:
        for event in self.browser.events:
            self.assertNotEqual(event["method"], "Runtime.exceptionThrown", event)
            if event["method"] == "Network.requestWillBeSent":
                url = event["params"]["request"]["url"]
                self.assertTrue(url.startswith((self.address, "data:", "blob:")), url)

    def text_of(self, name: str) -> str:
        return str(self.browser.evaluate(f"{element(name)}.textContent"))

    def press(self, name: str) -> None:
        self.browser.evaluate(f"{element(name)}.click()")

    def paste(self, expression: str) -> None:
        self.browser.evaluate(f"{element('text')}.value = {expression}; {element('text')}.oninput()")

    def train_a_round(self) -> list[str]:
        self.press("train")
        self.browser.wait_until(f"{element('train')}.textContent === 'Go on'")
        self.assertEqual(self.text_of("problem"), "")
        return list(self.browser.evaluate(f"[...{element('inventions')}.children].map(x => x.textContent)"))

    def test_it_learns_the_built_in_words(self) -> None:
        self.assertEqual(len(self.train_a_round()), 15)
        last, first = map(float, re.findall(r"\d+\.\d+", self.text_of("status")))
        self.assertLess(last, first / 2)
        self.assertEqual(self.browser.evaluate(f"{element('curve')}.points.length"), 300)
        picture = self.browser.call("Page.captureScreenshot")["data"]
        Path(sys.argv[1], "screenshot.png").write_bytes(base64.b64decode(picture))

    def test_markup_stays_text_and_native_weft_opens_the_download(self) -> None:
        line = "<img src=/x onerror=alert(1)> é 模 🧵"
        copied = line.replace("é ", "e\N{COMBINING ACUTE ACCENT}\N{NO-BREAK SPACE}")
        self.paste(json.dumps(f"{copied}\n\n  {copied}\n"))
        self.assertIn(line, self.train_a_round())
        self.assertEqual(self.browser.evaluate("document.images.length"), 0)

        self.press("download")
        weights = self.work / "char_rnn.safetensors"
        deadline = time.monotonic() + PATIENCE
        while not (weights.exists() and weights.stat().st_size) and time.monotonic() < deadline:
            time.sleep(0.05)
        command = [sys.argv[2], "--load", str(weights), "--samples", "1", "--temperature", "0"]
        self.assertEqual(subprocess.check_output(command, encoding="utf-8"), line + "\n")

    def test_bad_text_is_explained(self) -> None:
        for text, complaint in (
            ("''", "There is no text"),
            (r"' \n\t\n'", "There is no text"),
            (r"'ok\n' + 'a'.repeat(201)", "Line 2 is longer than 200"),
            (r"'a\x1fb'", "Line 1 has a control character"),
            (r"('a'.repeat(99) + '\n').repeat(5001)", "longer than 500,000"),
            (
                r"Array.from(Array(3001), (_, i) => String.fromCharCode(0x4e00 + i)).join('\n')",
                "3000 different",
            ),
        ):
            self.paste(text)
            self.press("train")
            self.assertIn(complaint, self.text_of("problem"))
        self.paste("'mended'")
        self.assertIn("mended", self.train_a_round())

    def test_it_takes_a_click_while_it_trains_on_the_largest_text(self) -> None:
        self.paste(r"('a'.repeat(199) + '\n').repeat(2500)")
        self.press("train")
        self.assertEqual(self.text_of("train"), "Pause")
        self.press("train")
        self.assertEqual(self.text_of("train"), "Go on")
        self.assertLess(self.browser.evaluate(f"{element('curve')}.points.length"), 300)


if __name__ == "__main__":
    unittest.main(argv=sys.argv[:1])
