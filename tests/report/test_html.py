import re
from dataclasses import replace

import pytest

from tests.support.browser import Visitor, column, section
from tests.support.reports import plan_like_report, report_of, report_saying
from tonnage.report import formatting
from tonnage.report.html import render_html
from tonnage.report.layout import (
    About,
    Bar,
    Card,
    Cell,
    Chart,
    Code,
    Column,
    Figure,
    Gallery,
    Level,
    Notes,
    Report,
    Table,
    Team,
    Tile,
    TileMap,
    Trace,
    Track,
    Waterfall,
    workload_cell,
)

HOSTILE = (
    '</script><img src="x.png" onerror="alert(1)"><a href="x.html">link</a><b>&amp;%{y}{{7*7}}<!--'
)
SIZES = {"web-10": 2.0, "web-9": 0.5, "db": 12.0, "cache": None, "queue": 0.25, "Web-1": 3.0}
ROWS = [[name, formatting.cores(cores)] for name, cores in SIZES.items()]
TABLE = Table("Requests", [Column("Workload"), Column("CPU", numeric=True)], ROWS)
HOURS = [1_700_049_600_000 + hour * 3_600_000 for hour in range(4)]
OWNED = {"a/web": "web", "b/db": "db"}
TWO_TEAMS = Report(
    "Title",
    "Everyone pays.",
    [
        Table("Sizes", TABLE.columns, [[workload_cell(key), "1"] for key in OWNED]),
        Table("Totals", TABLE.columns, [["all", "2"]]),
        Notes("Care", [About("shared", [*OWNED]), About("b's", ["b/db"]), "for all"], tab="Steps"),
        Code("Patch", [About(f"patch {name}", [key]) for key, name in OWNED.items()], tab="Steps"),
        Gallery("Usage", [Card(name, [], key) for key, name in OWNED.items()], tab="Steps"),
    ],
    tabs=["Cost", "Steps"],
    teams=[Team("a", ["a/web"], "Team a pays.", [Figure("Cost", "$1")]), Team("b", ["b/db"])],
)


@pytest.fixture
def show(open_page, tmp_path):
    def opened(report, **options):
        path = tmp_path / "report.html"
        path.write_text(render_html(report), encoding="utf-8")
        return open_page(path, **options)

    return opened


def test_sorting_goes_by_value_keeps_blanks_last_and_works_from_the_keyboard(show):
    table = section(show(report_of(TABLE)), "Requests")
    by_cpu = table.get_by_role("button", name="CPU")
    by_cpu.press("Enter")
    assert column(table, 1) == ["12", "3", "2", "500m", "250m", "-"]
    by_cpu.press("Space")
    assert column(table, 1) == ["250m", "500m", "2", "3", "12", "-"]
    assert table.locator("th[aria-sort=ascending]").inner_text() == "CPU"
    by_cpu.click()
    assert column(table, 0) == list(SIZES)
    table.get_by_role("button", name="Workload").click()
    assert column(table, 0) == ["cache", "db", "queue", "Web-1", "web-9", "web-10"]


def test_a_search_needs_every_word_in_any_case(show):
    more = [[f"job-{number}", formatting.cores(1)] for number in range(6)]
    table = section(show(report_of(replace(TABLE, rows=ROWS + more))), "Requests")
    table.get_by_role("searchbox").fill("WEB")
    assert column(table, 0) == ["web-10", "web-9", "Web-1"]
    table.get_by_role("searchbox").fill("500m web")
    assert column(table, 0) == ["web-9"]
    table.get_by_role("searchbox").fill(".*")
    assert table.get_by_role("status").inner_text() == "Nothing matches."


def test_a_large_page_is_small_and_all_of_it_can_be_reached(show, tmp_path):
    page = show(plan_like_report(nodes=5000, workloads=10_000, tables=1))
    assert (tmp_path / "report.html").stat().st_size < 10e6
    assert page.locator("*").count() < 5000

    table = section(page, "Requests 1")
    table.get_by_role("button", name="Next").click()
    assert column(table, 0)[0].endswith("app-00020")
    for title in ("Requests 1", "Usage"):
        section(page, title).get_by_role("searchbox").fill("app-09999")
        assert "app-09999" in section(page, title).inner_text()
        assert "of 1, filtered from 10,000" in section(page, title).inner_text()
    section(page, "Nodes").get_by_role("searchbox").fill("node-4999")
    assert section(page, "Nodes").get_by_role("status").inner_text().startswith("node-4999 ")


def test_a_large_block_of_another_tab_is_unpacked_for_its_tab_and_for_a_workload(show, tmp_path):
    rows = [[workload_cell(f"w{number}"), f"reason {number}", "." * 99] for number in range(8000)]
    large = Table("All", [*TABLE.columns, Column("Filler")], rows, shown="page", tab="Two")
    page = show(replace(report_of(TABLE, large), tabs=["One", "Two"]))
    assert "reason 7999" not in (tmp_path / "report.html").read_text()
    page.evaluate("location.hash = 'workload=w7999'")
    page.get_by_role("dialog").get_by_text("reason 7999").wait_for()
    page.evaluate("location.hash = 'tab=two'")
    page.get_by_text("1–20 of 8,000").wait_for()  # noqa: RUF001
    assert column(section(page, "All"), 1)[19] == "reason 19"


def test_markup_in_any_text_stays_text(show):
    page = show(report_saying(HOSTILE))
    page.get_by_label("Team").select_option(HOSTILE)
    page.locator(".badge").first.wait_for()
    for button in page.locator(".more").element_handles():
        button.click()
    page.locator("canvas").press("ArrowRight")
    page.locator(".chart").press("ArrowRight")
    assert (page.locator(".notes li").count(), page.locator("pre span").count()) == (40, 500)
    page.locator("td a").first.click()
    page.locator("dialog .facts").first.wait_for()
    page.evaluate("dispatchEvent(new Event('beforeprint'))")

    assert page.locator("img, b, a:not([href^='#'])").count() == 0
    assert page.title() == HOSTILE
    places = ".headline, .banner, dt, h2, h3, th, td a, code, .names a, pre span, .amount, nav a"
    assert set(page.locator(f"{places}, .xtitle, .ytitle").all_text_contents()) == {HOSTILE}
    for drawn in ("main .values", ".readout", "main .tracks", "#drawer", "#printed", "select"):
        assert HOSTILE in page.locator(drawn).text_content()


def test_control_characters_and_broken_unicode_are_spelled_out():
    html = render_html(report_saying("a\u202eb\x1b\ud800"))
    assert "a\\u202eb\\x1b\\ud800" in html
    assert "a\u202eb" not in html.encode().decode()


def test_each_kind_of_chart_draws_in_utc_and_passes_over_missing_values(show):
    kinds = ["line", "step", "scatter", "bar", "stacked-bar", "stacked-area"]
    traces = [Trace("a", HOURS, [0.1, None, float("nan"), 1]), Trace("b", HOURS, [1] * 4, True)]
    charts = [Chart(kind, kind, traces, x_is_time=True, y_is_share=True) for kind in kinds]
    page = show(report_of(*charts), timezone_id="Asia/Tokyo")
    for chart in (section(page, kind) for kind in kinds):
        assert chart.locator(".trace").count() == 2
        assert "100%" in chart.locator(".ytick").all_text_contents()
        assert "13:00" in chart.locator(".xtick").all_text_contents()
        assert "NaN" not in chart.inner_html()
        chart.get_by_role("figure").press("ArrowRight")
        assert chart.get_by_role("status").inner_text() == "2023-11-15 12:00 UTC · a 10% · b 100%"
        chart.get_by_role("figure").press("ArrowRight")
        assert chart.get_by_role("status").inner_text() == "2023-11-15 13:00 UTC · b 100%"


def test_marks_stand_at_the_height_of_their_ticks(show):
    stack = [Trace("low", ["x"], [20]), Trace("high", ["x"], [30])]
    tail = [Trace("tail", [0, 1, 10, 1000], [1, 1, 0.1, 0.001])]
    logarithmic = Chart("Tail", "scatter", tail, x_log=True, y_log=True)
    page = show(report_of(Chart("Stack", "stacked-bar", stack), logarithmic))

    def ticks(title):
        chart = section(page, title)
        levels = [float(line.get_attribute("y1")) for line in chart.locator(".grid").all()]
        return dict(zip(chart.locator(".ytick").all_text_contents(), levels, strict=True))

    tops = [float(bar.get_attribute("y")) for bar in page.locator(".trace rect").all()]
    assert tops == [ticks("Stack")["20"], ticks("Stack")["50"]]
    dots = re.findall(r"M([\d.]+) ([\d.]+)", page.locator(".dots").get_attribute("d"))
    xs, ys = ([float(dot[axis]) for dot in dots] for axis in (0, 1))
    assert ys == [ticks("Tail")[text] for text in ("1", "0.1", "0.001")]
    assert xs[2] - xs[1] == pytest.approx(2 * (xs[1] - xs[0]), abs=0.3)


def test_a_drag_zooms_a_chart(show):
    trace = Trace("a", range(100), [1000] + [1] * 99)
    page = show(report_of(Chart("Spike", "step", [trace])))
    chart, top = page.get_by_role("figure"), page.locator(".ytick").last
    chart.drag_to(chart, source_position={"x": 500, "y": 50}, target_position={"x": 900, "y": 50})
    assert top.text_content() == "1"
    page.get_by_role("button", name="Zoom out").click()
    assert top.text_content() == "1,000"


def test_each_bar_of_a_waterfall_starts_where_the_last_one_ended(show):
    amounts = {"Today": 100, "Less": -60, "More": 20, "Planned": 60}
    bars = [Bar(k, Cell(str(v), v), is_total=k in ("Today", "Planned")) for k, v in amounts.items()]
    page = show(report_of(Waterfall("Bill", "$", bars)))
    boxes = [bar.bounding_box() for bar in page.locator(".bar i").all()]
    start, unit = boxes[0]["x"], boxes[0]["width"] / 100
    spans = [(round((box["x"] - start) / unit), round(box["width"] / unit)) for box in boxes]
    assert spans == [(0, 100), (40, 60), (40, 20), (0, 60)]


def test_a_team_narrows_every_block_and_the_address_keeps_the_view(show):
    page = show(TWO_TEAMS)
    page.get_by_label("Team").select_option("a")
    page.locator(".badge").wait_for()
    assert page.locator(".headline").inner_text() == "Team a pays."
    assert page.locator(".value").all_text_contents() == ["$1"]
    assert column(section(page, "Sizes"), 0) == ["a/web"]
    assert section(page, "Totals").locator(".badge").inner_text() == "All teams"
    page.get_by_role("link", name="Steps").press("Enter")
    section(page, "Patch").wait_for()

    page.reload()
    section(page, "Patch").wait_for()
    assert page.locator("nav [aria-current]").inner_text() == "Steps"
    assert page.locator(".notes li").all_text_contents() == ["a/web shared", "for all"]
    assert page.locator("main pre").inner_text() == "patch web\n"
    page.go_back()
    section(page, "Sizes").wait_for()


def test_a_workload_opens_with_all_that_is_said_of_it_and_its_patch_can_be_copied(show):
    page = show(TWO_TEAMS, permissions=["clipboard-read"])
    page.get_by_role("link", name="b/db").press("Enter")
    drawer = page.get_by_role("dialog", name="b/db")
    drawer.wait_for()
    assert drawer.locator("section h2").all_text_contents() == ["Usage", "Care", "Sizes", "Patch"]
    assert "web" not in drawer.inner_text()
    drawer.get_by_role("button", name="Copy").click()
    assert page.evaluate("navigator.clipboard.readText()") == "patch db\n"

    page.reload()
    drawer.wait_for()
    page.keyboard.press("Escape")
    page.wait_for_function("() => !location.hash.includes('workload')")
    assert not drawer.is_visible()


def test_a_tile_is_read_out_by_pointer_and_by_keyboard(show):
    tiles = [Tile("a", "big", [0.5, None]), Tile("b", "small", [1, 0.25], "3 pods")]
    page = show(report_of(TileMap("Nodes", ["CPU", "GPU"], [("Now", tiles), ("Then", [])])))
    canvas, readout = page.locator("canvas").first, page.get_by_role("status")
    canvas.hover(position={"x": 10, "y": 40})
    assert readout.inner_text() == "a · big · CPU 50%"
    canvas.press("ArrowDown")
    assert readout.inner_text() == "b · small · CPU 100% · GPU 25% · 3 pods"
    upper, lower = (
        canvas.evaluate(f"c => [...c.getContext('2d').getImageData(20, {y}, 1, 1).data]")
        for y in (34, 56)
    )
    assert (upper, lower) == ([0xED, 0xF0, 0xF4, 255], [0x32, 0x74, 0xD0, 255])


def test_a_small_chart_draws_usage_and_levels_to_one_scale(show):
    track = Track(
        "Memory", "MiB", [100, None, 50], [], [Level("old", 200), Level("new", 100, True)]
    )
    page = show(report_of(Gallery("Usage", [Card("web", [track])])))
    high, low = (float(bar.get_attribute("height")) for bar in page.locator("rect").all())
    assert high == pytest.approx(2 * low, rel=0.001)
    assert 100 - float(page.locator("line.new").get_attribute("y1")) == pytest.approx(high, 0.001)
    legend = page.locator(".legend li").all_text_contents()
    assert legend == ["old 200", "new 100", "peak 100"]


def test_a_narrow_dark_screen_does_not_scroll_sideways_and_can_turn_light(show):
    page = show(report_saying("long" * 40), width=360, color_scheme="dark")
    assert page.evaluate("document.documentElement.scrollWidth") == 360
    chart_colour = "getComputedStyle(document.querySelector('.card')).backgroundColor"
    assert page.evaluate(chart_colour) == "rgb(23, 28, 36)"
    assert page.locator("table.cards").count() == 1
    page.get_by_role("button", name="Light / dark").click()
    assert page.evaluate(chart_colour) == "rgb(255, 255, 255)"


def test_without_scripts_the_short_form_still_shows(show):
    report = report_of(TABLE, Code("Patch", "-  <b>\n+  b\n", "diff"))
    text = show(report, java_script_enabled=False).locator("pre").inner_text()
    assert text.startswith("The answer.")
    assert all(part in text for part in (*SIZES, "-  <b>\n+  b\n"))


def test_the_policy_stops_a_request_and_a_foreign_script_and_the_visitor_notices(browser, tmp_path):
    added = "<img src='other.png'><script>document.title = 'ran'</script><main>"
    path = tmp_path / "tampered.html"
    path.write_text(render_html(report_of(TABLE)).replace("<main>", added), encoding="utf-8")
    visitor = Visitor(browser)
    assert visitor.open(path).title() == "Title"
    visitor.close()
    assert sum("Content Security Policy" in problem for problem in visitor.problems) == 2


def test_empty_blocks_and_tabs_are_left_out(show):
    empty = Chart("A", "line", []), Notes("B", [], tab="Two"), Table("C", [], [])
    page = show(replace(report_of(*empty, TABLE), tabs=["One", "Two"]))
    assert page.locator("main h2").all_text_contents() == ["Requests"]
    assert not page.locator("nav").is_visible()


def test_the_same_report_gives_the_same_page():
    assert len({render_html(plan_like_report(50, 500, tables=1)) for _ in range(2)}) == 1
