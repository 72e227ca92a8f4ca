"""The page of a generated cluster's plan: its size, and how long Chromium takes to draw it."""

import argparse
import sys
import tempfile
import time
from pathlib import Path

import psutil

import tonnage
from benchmarks.bench_plan import write_inputs
from benchmarks.measure import cpu_seconds
from tests.support.browser import Visitor, chromium
from tests.support.programs import find_program
from tonnage.report.html import render_html
from tonnage.report.views.plan import view


def browser_cpu_seconds() -> float:
    children = psutil.Process().children(recursive=True)
    return sum(sum(each.cpu_times()[:2]) for each in children if "chrom" in each.name())


def write_page(folder: Path, nodes: int) -> Path:
    write_inputs(folder, nodes)
    result = tonnage.plan(
        folder / "cluster.json", usage=folder / "usage", groups=True, patches=True
    )
    path = folder / "plan.html"
    written = cpu_seconds(lambda: path.write_text(render_html(view(result)), encoding="utf-8"))
    print(
        f"{nodes:,} nodes, {len(result.recommendations):,} workloads: {written:.1f} CPU s to write"
    )
    return path


def open_page(path: Path) -> list[str]:
    """Returns the console's errors and the requests, from opening it and then every tab."""
    with chromium() as browser:
        visitor = Visitor(browser)
        for _ in range(3):
            cpu = browser_cpu_seconds()
            page = visitor.open(path)
            wall = page.evaluate("performance.now()") / 1000
            cpu = browser_cpu_seconds() - cpu
            print(f"opened in {wall:.2f} s (target 2); {cpu:.2f} CPU s, with a new tab's start")
        for tab in page.locator("nav a").all():
            start = time.perf_counter()
            tab.click()
            page.locator("nav [aria-current]", has_text=tab.inner_text()).wait_for()
            print(f"  {tab.inner_text()}: {time.perf_counter() - start:.2f} s")
        return visitor.problems


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nodes", type=int, default=5000)
    parser.add_argument("--page", type=Path, help="open this page, and plan nothing")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        path = options.page or write_page(Path(folder), options.nodes)
        print(f"{path.stat().st_size / 1e6:.1f} MB (target 10)")
        if find_program("chromium") is None:
            print("skipped: chromium is not installed")
            return 0
        problems = open_page(path)
    print(f"console errors and requests: {problems or 'none'}")
    return int(bool(problems))


if __name__ == "__main__":
    sys.exit(main())
