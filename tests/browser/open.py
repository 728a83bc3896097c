"""Opens a page in headless Chromium, and prints as JSON what it saw by keyboard, by mouse and on a phone.

Usage: open.py PAGE SELECTOR FOLDER. SELECTOR is what to click. Screenshots are written to FOLDER.
"""

import base64
import json
import os
import pathlib
import subprocess
import sys


class Browser:
    """Speaks the DevTools protocol over the pipes that Chromium expects as files 3 and 4."""

    def __init__(self, profile):
        self.process = subprocess.Popen(
            ["sh", "-c", 'exec "$@" 3<&0 4>&1 </dev/null >&2', "sh", "chromium-headless-shell",
             "--no-sandbox", "--disable-gpu", "--hide-scrollbars", "--remote-debugging-pipe",
             f"--user-data-dir={profile}"],
            stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0)
        self.unread, self.events, self.calls, self.session = b"", [], 0, {}
        target = self.call("Target.createTarget", url="about:blank")
        self.session = self.call("Target.attachToTarget", flatten=True, **target)

    def call(self, method, **params):
        self.calls += 1
        message = {"id": self.calls, "method": method, "params": params, **self.session}
        self.process.stdin.write(json.dumps(message).encode() + b"\0")
        while (reply := self.receive()).get("id") != self.calls:
            pass
        return reply.get("result") if "result" in reply else sys.exit(f"{method}: {reply}")

    def receive(self):
        while b"\0" not in self.unread:
            self.unread += os.read(self.process.stdout.fileno(), 1 << 20) or sys.exit("Chromium ended")
        message, self.unread = self.unread.split(b"\0", 1)
        self.events.append(json.loads(message))
        return self.events[-1]

    def seen(self, method):
        return [event["params"] for event in self.events if event.get("method") == method]

    def value(self, script):
        result = self.call("Runtime.evaluate", expression=script, returnByValue=True)
        return sys.exit(str(result)) if "exceptionDetails" in result else result["result"].get("value")

    def screenshot(self, path, width=None):
        """With a width, of the page's top 4,000 pixels."""
        height = min(4000, self.value("document.documentElement.scrollHeight"))
        whole = {"clip": {"x": 0, "y": 0, "width": width, "height": height, "scale": 1}, "captureBeyondViewport": True}
        path.write_bytes(base64.b64decode(self.call("Page.captureScreenshot", **(whole if width else {}))["data"]))

    def resize(self, width, height):
        self.call("Emulation.setDeviceMetricsOverride", width=width, height=height, deviceScaleFactor=1, mobile=False)

    def press(self, key, code):
        for kind in ["keyDown", "keyUp"]:
            self.call("Input.dispatchKeyEvent", type=kind, key=key, windowsVirtualKeyCode=code)

    def click(self, selector):
        point = self.value(f"""{{
            const element = document.querySelector({json.dumps(selector)});
            element.scrollIntoView({{block: 'center'}});
            const box = element.getClientRects()[0];
            ({{x: box.x + box.width / 2, y: box.y + box.height / 2}})
        }}""")
        for kind in ["mousePressed", "mouseReleased"]:
            self.call("Input.dispatchMouseEvent", type=kind, button="left", clickCount=1, **point)


OPENED = "[...document.querySelectorAll('.evidence')].find(box => box.checkVisibility())?.innerText ?? null"
OVERFLOWS = "[...document.querySelectorAll('html, .matrices, .wide')].some(e => e.scrollWidth > e.clientWidth)"
FIRST_SCREEN = """[...document.querySelectorAll('h1, h3, p, li')]
    .filter(e => e.checkVisibility() && e.getBoundingClientRect().bottom <= innerHeight).map(e => e.innerText).join('\\n')"""
SELECTED = "{ const e = document.activeElement; e.value?.slice(e.selectionStart, e.selectionEnd) ?? null }"


def main(page, selector, folder):
    folder = pathlib.Path(folder)
    folder.mkdir(parents=True, exist_ok=True)
    browser = Browser(folder / "profile")
    for domain in ["Page", "Network", "Log"]:
        browser.call(f"{domain}.enable")
    browser.resize(1100, 800)
    browser.call("Page.navigate", url=pathlib.Path(page).resolve().as_uri())
    while browser.value("location.protocol + document.readyState") != "file:complete":
        pass

    seen = {"backgrounds": []}
    for scheme in ["dark", "light"]:
        browser.call("Emulation.setEmulatedMedia", features=[{"name": "prefers-color-scheme", "value": scheme}])
        seen["backgrounds"].append(browser.value("getComputedStyle(document.body).backgroundColor"))
        browser.screenshot(folder / f"{scheme}.png", 1100)

    seen["text"] = browser.value("document.body.innerText")
    seen["tags"] = browser.value("[...new Set([...document.querySelectorAll('*')].map(e => e.localName))]")
    seen["overflows"] = browser.value(OVERFLOWS)
    seen["before"] = browser.value(OPENED)

    browser.resize(390, 664)
    seen["phone"] = {"overflows": browser.value(OVERFLOWS), "first_screen": browser.value(FIRST_SCREEN)}
    browser.screenshot(folder / "phone.png", 390)
    browser.resize(1100, 800)

    for key in [("Tab", 9), ("Enter", 13), ("Tab", 9)]:
        browser.press(*key)
    seen["selected"] = browser.value(SELECTED)

    browser.click(selector)
    seen["after"] = browser.value(OPENED)
    browser.screenshot(folder / "clicked.png")
    if browser.value("!!document.querySelector(':target h4 a')"):
        browser.click(":target h4 a")
        seen["followed"] = {"box": browser.value(OPENED), "target": browser.value("document.querySelector(':target').innerText")}
    seen["requests"] = [sent["request"]["url"] for sent in browser.seen("Network.requestWillBeSent")]
    seen["complaints"] = [added["entry"]["text"] for added in browser.seen("Log.entryAdded")]
    print(json.dumps(seen))
    browser.process.stdin.close()
    browser.process.wait()


main(*sys.argv[1:])
