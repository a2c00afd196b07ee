"""Self-contained HTML, from templates that escape whatever they are given."""

import base64
from collections.abc import Iterable

import jinja2
from markupsafe import Markup

_templates = jinja2.Environment(
    loader=jinja2.PackageLoader("gptkit.analysis"),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_templates.filters["png_address"] = lambda png: (
    f"data:image/png;base64,{base64.b64encode(png).decode()}"
)


def render(template: str, **values: object) -> Markup:
    """Fill in one of the files in `templates/`."""
    return Markup(_templates.get_template(template).render(values))


def page(title: str, sections: Iterable[Markup]) -> str:
    """A whole page, which needs no network and no other file."""
    return str(render("page.html", title=title, sections=sections))


def notebook_cell(section: Markup) -> str:
    """A section with its styles, which leave the rest of the notebook alone."""
    return str(render("cell.html", sections=[section]))
