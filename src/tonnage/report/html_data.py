"""A report as the data that a page's script draws, so that only what is in view is elements."""

import base64
import gzip
from collections.abc import Iterable, Sequence

import msgspec
from markupsafe import Markup

from tonnage.report.escaping import printable
from tonnage.report.layout import (
    About,
    Bar,
    Block,
    Cell,
    Chart,
    Code,
    Figure,
    Gallery,
    Notes,
    Paragraph,
    Report,
    Table,
    Tile,
    TileMap,
    Track,
    Waterfall,
    has_content,
)

#: Below this a page stays plain text, which can be searched before it is shared.
_COMPRESS_ABOVE_BYTES = 1_000_000
_DRAWN_DIGITS = 4
_EXACT_DIGITS = 13
_SORTED_DIGITS = 8

_Json = dict[str, object]


def embedded(report: Report) -> Markup:
    """A large block is packed apart, so that it is unpacked only once it is looked at."""
    blocks, scripts = [], []
    for index, block in enumerate(filter(has_content, report.blocks)):
        head: _Json = {"kind": type(block).__name__, "shown": block.shown}
        head |= _texts(block, "tab", "title", "title_for_one", "caption", "tone")
        content = _content(block)
        # Printing cannot wait, so what goes on paper is always at hand.
        on_paper = block.shown in ("always", "summary") and not isinstance(block, Gallery | TileMap)
        on_paper |= isinstance(block, Waterfall)
        if on_paper or len(encoded := msgspec.json.encode(content)) <= _COMPRESS_ABOVE_BYTES:
            blocks.append(head | content)
        else:
            blocks.append(head | {"packed": f"block-{index}"})
            scripts.append(_script(f"block-{index}", encoded))
    whole = msgspec.json.encode(_report(report) | {"blocks": blocks})
    return Markup("\n").join([_script("report", whole), *scripts])


def _script(name: str, encoded: bytes) -> Markup:
    if len(encoded) > _COMPRESS_ABOVE_BYTES:
        packed = base64.b64encode(gzip.compress(encoded, compresslevel=5, mtime=0)).decode()
        return Markup(f'<script id="{name}" type="application/gzip">{packed}</script>')
    # Only "<" can end a script element, and JSON holds it only inside strings.
    text = encoded.decode().replace("<", "\\u003c")
    return Markup(f'<script id="{name}" type="application/json">{text}</script>')


def _report(report: Report) -> _Json:
    teams = [
        _texts(team, "name", "headline")
        | {"workloads": _all(team.workloads), "figures": _figures(team.figures)}
        for team in report.teams
    ]
    return _texts(report, "title", "headline", "banner") | {
        "figures": _figures(report.figures),
        "tabs": _all(report.tabs),
        "teams": teams,
    }


def _content(block: Block) -> _Json:
    match block:
        case Paragraph():
            return _texts(block, "text")
        case Table():
            columns = [vars(each) | _texts(each, "title", "key") for each in block.columns]
            rows = [[_cell(cell) for cell in row] for row in block.rows]
            return {"columns": columns, "items": rows, "brief": block.brief_rows}
        case Notes():
            return {"items": [*map(_about, block.items)], "brief": block.brief_items}
        case Code():
            parts = [block.text] if isinstance(block.text, str) else block.text
            return _texts(block, "language") | {"items": [*map(_about, parts)]}
        case Waterfall():
            by_team = [(printable(team), _bars(bars)) for team, bars in block.by_team.items()]
            return _texts(block, "unit") | {"bars": _bars(block.bars), "byTeam": by_team}
        case Chart():
            return _chart(block)
        case TileMap():
            panels = [(printable(name), [*map(_tile, tiles)]) for name, tiles in block.panels]
            return {"meters": _all(block.meters), "panels": panels}
        case Gallery():
            cards = [
                _texts(card, "name", "workload") | {"tracks": [*map(_track, card.tracks)]}
                for card in block.items
            ]
            return {"items": cards}


def _figures(figures: Sequence[Figure]) -> list[_Json]:
    return [_texts(each, "label", "value", "note", "tone", "tab") for each in figures]


def _cell(cell: Cell | str) -> object:
    """A string, or [text, value, tone], and after those its workload and team if it has one."""
    if isinstance(cell, str):
        return printable(cell)
    fields = printable(cell.text), _rounded(cell.value, _SORTED_DIGITS), cell.tone
    if cell.workload is None and cell.team is None:
        return fields
    return *fields, *_all([cell.workload or "", cell.team or ""])


def _about(item: str | About) -> tuple[str, list[str]]:
    text, workloads = (item, ()) if isinstance(item, str) else item
    return printable(text.replace("\r\n", "\n")).rstrip("\n"), _all(workloads)


def _bars(bars: Sequence[Bar]) -> list[_Json]:
    return [
        _texts(bar, "label", "meaning") | {"amount": _cell(bar.amount), "total": bar.is_total}
        for bar in bars
    ]


def _chart(block: Chart) -> _Json:
    traces = [
        {
            "name": printable(trace.name),
            "x": [
                printable(x) if isinstance(x, str) else _rounded(x, _EXACT_DIGITS) for x in trace.x
            ],
            "y": [_rounded(y, _SORTED_DIGITS) for y in trace.y],
            "dashed": trace.dashed,
        }
        for trace in block.traces
    ]
    x = {"title": printable(block.x_title), "log": block.x_log, "time": block.x_is_time}
    y = {"title": printable(block.y_title), "log": block.y_log, "share": block.y_is_share}
    return {"form": block.kind, "traces": traces, "x": x, "y": y, "half": block.half_width}


def _tile(tile: Tile) -> _Json:
    return _texts(tile, "name", "group", "note") | {
        "shares": _drawn(tile.shares),
        "empty": bool(tile.empty),
        "teams": None if tile.teams is None else _all(tile.teams),
    }


def _track(track: Track) -> _Json:
    levels = [
        (printable(each.name), _rounded(each.value, _SORTED_DIGITS), each.is_new, each.is_limit)
        for each in track.levels
    ]
    drawn = {"peak": _drawn(track.peak), "mean": _drawn(track.mean), "levels": levels}
    return {**_texts(track, "label", "unit"), **drawn}


def _texts(owner: object, *names: str) -> _Json:
    return {name: printable(getattr(owner, name, None) or "") for name in names}


def _all(texts: Iterable[str]) -> list[str]:
    return [printable(text) for text in texts]


def _drawn(values: Iterable[float | None]) -> list[float | None]:
    """No more digits than a small drawing can show."""
    return [_rounded(value, _DRAWN_DIGITS) for value in values]


def _rounded(value: float | None, digits: int) -> float | None:
    """The JSON encoder writes NaN and infinity as null."""
    return None if value is None else float(f"{value:.{digits}g}")
