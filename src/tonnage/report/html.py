"""A report as one HTML page that needs no network."""

import base64
import hashlib
from dataclasses import replace
from importlib.resources import files

import jinja2
from markupsafe import Markup

from tonnage.report.escaping import printable
from tonnage.report.html_data import embedded
from tonnage.report.layout import Report
from tonnage.report.terminal import render_terminal

_ASSETS = files("tonnage.report") / "page"
_SCRIPTS = ("common", "table", "text", "tiles", "gallery", "axes", "chart", "drawer", "main")


def render_html(report: Report) -> str:
    script = "\n".join(_asset(f"{name}.js") for name in _SCRIPTS)
    environment = jinja2.Environment(autoescape=True, undefined=jinja2.StrictUndefined)
    return environment.from_string(_asset("page.html")).render(
        title=printable(report.title),
        without_scripts=render_terminal(replace(report, next_commands=()), plain=True),
        data=embedded(report),
        policy=_content_security_policy(script),
        style=Markup(_asset("page.css")),
        script=Markup(script),
    )


def _content_security_policy(script: str) -> str:
    """Allows no request, and no script but this one."""
    digest = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
    return (
        f"default-src 'none'; script-src 'sha256-{digest}'; style-src 'unsafe-inline'; "
        "img-src data:; base-uri 'none'; form-action 'none'"
    )


def _asset(name: str) -> str:
    return (_ASSETS / name).read_text(encoding="utf-8")
