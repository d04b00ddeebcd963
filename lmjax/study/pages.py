"""Self-contained HTML pages. Every value put into one is escaped."""

from typing import Any

from lmjax.text.showing import visible


def render_page(template: str, **values: Any) -> str:
    import jinja2

    loader = jinja2.PackageLoader("lmjax.study")
    pages = jinja2.Environment(loader=loader, autoescape=True, trim_blocks=True, keep_trailing_newline=True)
    return visible(pages.get_template(template).render(values))
