"""Opens pages from disk in headless Chromium, driven over its debugging pipe."""

import fcntl
import json
import os
import select
import shutil
import signal
import subprocess

import pytest

BROWSER = next(
    filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None
)
FLAGS = (
    "--headless",
    "--no-sandbox",  # it cannot start as root otherwise, and it opens our own files only
    "--disable-gpu",
    "--disable-background-networking",
    "--host-resolver-rules=MAP * ~NOTFOUND",
    "--remote-debugging-pipe",
    "--window-size=1000,800",
)
PATIENCE = 120  # seconds
# Lists text that is cut off by its figure, and anything that widens the page.
SPILLS = """[...document.querySelectorAll("svg text")].filter(text => {
  const inner = text.getBoundingClientRect(), outer = text.closest("svg").getBoundingClientRect();
  return inner.left < outer.left - 1 || inner.right > outer.right + 1
    || inner.top < outer.top - 1 || inner.bottom > outer.bottom + 1;
}).map(text => text.textContent).concat(
  document.documentElement.scrollWidth > innerWidth ? ["the page"] : [])"""

pytestmark = pytest.mark.skipif(BROWSER is None, reason="needs Chromium or Chrome")


class Browser:
    def __init__(self, commands, replies):
        self.commands, self.replies = commands, replies
        self.unread, self.events, self.n_sent = b"", [], 0

    def receive(self):
        while b"\0" not in self.unread:
            assert select.select([self.replies], [], [], PATIENCE)[0], "the browser is silent"
            chunk = os.read(self.replies, 1 << 16)
            assert chunk, "the browser has closed"
            self.unread += chunk
        message, self.unread = self.unread.split(b"\0", 1)
        self.events.append(json.loads(message))
        return self.events[-1]

    def ask(self, method, session=None, **params):
        self.n_sent += 1
        message = {"id": self.n_sent, "method": method, "params": params}
        message |= {"sessionId": session} if session else {}
        os.write(self.commands, json.dumps(message).encode() + b"\0")
        while (reply := self.receive()).get("id") != self.n_sent:
            pass
        return reply["result"]

    def seen(self, method):
        return [event["params"] for event in self.events if event.get("method") == method]

    def faults(self, path):
        """Open a file, and return what it asked for, complained of, or could not fit."""
        target = self.ask("Target.createTarget", url="about:blank")["targetId"]
        session = self.ask("Target.attachToTarget", targetId=target, flatten=True)["sessionId"]
        for domain in ("Page", "Network", "Log", "Runtime"):
            self.ask(f"{domain}.enable", session)
        self.events.clear()
        self.ask("Page.navigate", session, url=path.as_uri())
        while not self.seen("Page.loadEventFired"):
            self.receive()
        spills = self.ask("Runtime.evaluate", session, expression=SPILLS, returnByValue=True)
        urls = [sent["request"]["url"] for sent in self.seen("Network.requestWillBeSent")]
        assert path.as_uri() in urls
        complaints = ("Log.entryAdded", "Runtime.consoleAPICalled", "Runtime.exceptionThrown")
        found = {
            "requests": [url for url in urls if url not in (path.as_uri(), "data:,")],
            "errors": [event for method in complaints for event in self.seen(method)],
            "spills": spills["result"]["value"],
        }
        return {kind: items for kind, items in found.items() if items}


@pytest.fixture(scope="module")
def browser(tmp_path_factory):
    (its_input, commands), (replies, its_output) = os.pipe(), os.pipe()
    ends = [fcntl.fcntl(end, fcntl.F_DUPFD, 5) for end in (its_input, its_output)]
    profile = f"--user-data-dir={tmp_path_factory.mktemp('profile')}"
    # It reads descriptor 3 and writes 4.
    script = 'exec "$@" 3<&{} 4>&{}'.format(*ends)
    process = subprocess.Popen(
        ["bash", "-c", script, "-", BROWSER, *FLAGS, profile],
        pass_fds=ends,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        start_new_session=True,
    )
    for end in (its_input, its_output, *ends):
        os.close(end)
    yield Browser(commands, replies)
    os.killpg(process.pid, signal.SIGKILL)
    process.wait()
    os.close(commands)
    os.close(replies)


def test_the_demo_opens_with_no_error_request_or_clipped_text(browser, demo):
    assert browser.faults(demo / "report.html") == {}


def test_so_does_a_page_of_25_actions_with_long_and_hostile_names(
    browser, awkward_report, tmp_path
):
    awkward_report.write(tmp_path / "report.html")
    assert browser.faults(tmp_path / "report.html") == {}


def test_the_browser_would_notice_each_kind_of_fault(browser, tmp_path):
    page = '<img src="absent.png"><svg width="20"><text y="20">much too long for it</text></svg>'
    (tmp_path / "faulty.html").write_text(page)
    assert browser.faults(tmp_path / "faulty.html").keys() == {"requests", "errors", "spills"}
