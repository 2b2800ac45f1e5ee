"""The page: one file with no script, which fetches nothing."""

import base64
import re
from pathlib import Path

from jinja2 import Environment, FileSystemLoader, StrictUndefined
from markupsafe import Markup, escape

from detlab.report import cells
from detlab.report.answer import Answer
from detlab.report.layout import Section
from detlab.report.results import Results

_TYPES = {"svg": "image/svg+xml", "jpg": "image/jpeg", "md": "text/markdown", "csv": "text/csv", "tex": "text/x-tex"}


def _embedded(content: bytes | str, suffix: str) -> str:
    data = content.encode() if isinstance(content, str) else content
    return f"data:{_TYPES[suffix]};base64,{base64.b64encode(data).decode()}"


def _prose(text: str) -> Markup:
    return Markup(re.sub("`([^`]+)`", r"<code>\1</code>", str(escape(text))))


def render(results: Results, answer: Answer, sections: list[Section]) -> str:
    templates = Environment(
        loader=FileSystemLoader(Path(__file__).parent),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.filters.update(embedded=_embedded, prose=_prose, signed=cells.signed, interval=cells.interval)
    templates.filters.update(verdict_note=cells.verdict_note)
    templates.globals.update(tones=cells.TONES, counted=cells.counted, zip=zip)
    return templates.get_template("page.html").render(results=results, answer=answer, sections=sections)
