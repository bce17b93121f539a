"""Opens pages from disk in headless Chromium, driven over its debugging pipe."""

import base64
import json
import os
import select
import shutil
import signal
import subprocess
from contextlib import contextmanager

PROGRAM = next(
    filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None
)
FLAGS = (
    "--headless",
    "--disable-gpu",
    "--disable-background-networking",
    "--disable-component-update",
    "--no-first-run",
    "--host-resolver-rules=MAP * ~NOTFOUND",
    "--remote-debugging-pipe",
)
PATIENCE = 120  # seconds
COMPLAINTS = ("Log.entryAdded", "Runtime.consoleAPICalled", "Runtime.exceptionThrown")
KEY_CODES = {"Tab": 9, "ArrowLeft": 37, "ArrowRight": 39}


class Browser:
    """One tab."""

    def __init__(self, commands, replies):
        self.commands, self.replies = commands, replies
        self.unread, self.events, self.n_sent, self.session = b"", [], 0, None
        target = self.ask("Target.createTarget", url="about:blank")["targetId"]
        self.session = self.ask("Target.attachToTarget", targetId=target, flatten=True)["sessionId"]
        for domain in ("Page", "Network", "Log", "Runtime"):
            self.ask(f"{domain}.enable")
        self.ask("Emulation.setFocusEmulationEnabled", enabled=True)

    def receive(self):
        while b"\0" not in self.unread:
            assert select.select([self.replies], [], [], PATIENCE)[0], "the browser is silent"
            chunk = os.read(self.replies, 1 << 20)
            assert chunk, "the browser has closed"
            self.unread += chunk
        message, self.unread = self.unread.split(b"\0", 1)
        self.events.append(json.loads(message))
        return self.events[-1]

    def ask(self, method, **params):
        self.n_sent += 1
        message = {"id": self.n_sent, "method": method, "params": params}
        message |= {"sessionId": self.session} if self.session else {}
        os.write(self.commands, json.dumps(message).encode() + b"\0")
        while (reply := self.receive()).get("id") != self.n_sent:
            pass
        return reply["result"]

    def seen(self, method):
        return [event["params"] for event in self.events if event.get("method") == method]

    def open(self, path, width=1000, scripts=True):
        size = {"width": width, "height": 800, "deviceScaleFactor": 1, "mobile": False}
        self.ask("Emulation.setDeviceMetricsOverride", **size)
        self.ask("Emulation.setScriptExecutionDisabled", value=not scripts)
        self.events.clear()
        self.url = path.as_uri()
        self.ask("Page.navigate", url=self.url)
        while not self.seen("Page.loadEventFired"):
            self.receive()
        return self

    def run(self, expression):
        reply = self.ask("Runtime.evaluate", expression=expression, returnByValue=True)
        assert "exceptionDetails" not in reply, reply["result"]
        return reply["result"].get("value")

    def each(self, selector, expression="e.innerText"):
        found = f"[...document.querySelectorAll({json.dumps(selector)})]"
        return self.run(f"{found}.map(e => {expression})")

    def enter(self, selector, value):
        change = 'e.dispatchEvent(new Event("input", {bubbles: true}))'
        assert self.each(selector, f"(e.value = {json.dumps(str(value))}, {change})")

    def press(self, key):
        for kind in ("rawKeyDown", "keyUp"):
            self.ask(
                "Input.dispatchKeyEvent", type=kind, key=key, windowsVirtualKeyCode=KEY_CODES[key]
            )

    def faults(self):
        """Return what the page has asked for or complained of."""
        urls = [sent["request"]["url"] for sent in self.seen("Network.requestWillBeSent")]
        assert self.url in urls
        requests = [url for url in urls if url != self.url and not url.startswith("data:")]
        return requests + [event for method in COMPLAINTS for event in self.seen(method)]

    def printed(self):
        """Return the page as an A4 PDF."""
        return base64.b64decode(
            self.ask("Page.printToPDF", paperWidth=8.27, paperHeight=11.69)["data"]
        )


@contextmanager
def launched(profile):
    import fcntl

    (its_input, commands), (replies, its_output) = os.pipe(), os.pipe()
    ends = [fcntl.fcntl(end, fcntl.F_DUPFD, 5) for end in (its_input, its_output)]
    # Chromium refuses to start its sandbox as root. It opens only the tests' own files.
    flags = [*FLAGS, f"--user-data-dir={profile}", *["--no-sandbox"] * (os.geteuid() == 0)]
    # It reads descriptor 3 and writes 4.
    script = 'exec "$@" 3<&{} 4>&{}'.format(*ends)
    process = subprocess.Popen(
        ["bash", "-c", script, "-", PROGRAM, *flags],
        pass_fds=ends,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        start_new_session=True,
    )
    for end in (its_input, its_output, *ends):
        os.close(end)
    try:
        yield Browser(commands, replies)
    finally:
        os.killpg(process.pid, signal.SIGKILL)
        process.wait()
        os.close(commands)
        os.close(replies)
