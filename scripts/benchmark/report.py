"""The HTML report of 2,000 cases: its size, and the time to make, load, search and unfold it.

Each case has three steps, two calls with their requests, and reasoning. One in twenty fails.
"""

import shutil
import statistics
import time

from benchmark.bench import table

CASES = 2000
# Resolves once the browser has drawn the result.
DRAWN = "await new Promise(done => requestAnimationFrame(() => setTimeout(done)));"
TIMED = """async ([selector, value]) => {
    const control = document.querySelector(selector);
    const start = performance.now();
    if (value === null) control.click();
    else { control.value = value; control.dispatchEvent(new Event("input")); }
    DRAWN
    return [(performance.now() - start) / 1000, document.getElementById("count").textContent];
}""".replace("DRAWN", DRAWN)
# What is done, the control with its new value, and how many cases must then be listed.
ACTIONS = [
    ("first search", "#search", "order 1234?", 1),
    ("a later search", "#search", "order 77?", 1),
    ("clear the search", "#search", "", CASES),
    ("filter by result", "#result", "failed", CASES // 20),
    ("clear the filter", "#result", "", CASES),
    ("expand all", "[data-open=true]", None, CASES),
    ("search, all expanded", "#search", "order 1234?", 1),
]


def measure(bench):
    chromium = shutil.which("chromium") or shutil.which("chromium-browser")
    if not chromium:
        raise SystemExit("The report's table needs chromium on PATH.")
    from playwright.sync_api import sync_playwright

    from replay._reports.html import suite_page

    file = bench.folder / "report.html"
    rounds = []
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(
            executable_path=chromium, args=["--disable-background-networking"]
        )
        for _ in range(bench.rounds):
            report = suite()
            start = time.perf_counter()
            file.write_text(suite_page(report, []), encoding="utf-8")
            rounds.append({"generate": time.perf_counter() - start, **in_browser(browser, file)})
    rows = [(name, f"{statistics.median(it[name] for it in rounds):.2f} s") for name in rounds[0]]
    size = f"{file.stat().st_size / 1e6:.1f} MB"
    table((f"report of {CASES:,} cases", "result"), [("size", size), *rows])


def suite():
    from replay._cassette.cassette import Cassette
    from replay._reports.suite import CaseReport, SuiteReport
    from tests.support.pages import conversation

    cases = []
    for number in range(CASES):
        calls = [[(tool, {"order_id": str(number)})] for tool in ("status", "refund")]
        traffic = conversation(
            *calls,
            f"Order {number} was paid, and I have refunded it in full. " * 3,
            system="You answer for a shop. Look an order up before you speak of it. " * 10,
            question=f"Can you refund order {number}?",
            reasoning=f"The customer asks about {number}, so I should check its status. " * 3,
        )
        name = f"tests/test_refunds.py::test_refund[{number}]"
        message = None if number % 20 else "AssertionError: refund was called, and must not be."
        outcome = "failed" if message else "passed"
        cases.append(CaseReport(name, outcome, Cassette(list(traffic)), message))
    return SuiteReport(cases)


def in_browser(browser, file):
    with browser.new_context(offline=True) as context:
        page = context.new_page()
        page.goto(file.as_uri())
        loaded = page.evaluate(f"async () => {{ {DRAWN} return performance.now() / 1000; }}")
        seconds = {"load": loaded}
        for name, selector, value, expected in ACTIONS:
            seconds[name], count = page.evaluate(TIMED, [selector, value])
            if count != f"{expected:,}":
                raise SystemExit(f"{name} listed {count} cases, and not {expected:,}")
    return seconds
