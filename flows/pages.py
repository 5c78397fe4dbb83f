"""Self-contained HTML pages from ``templates/``. Everything put into them is escaped."""

from pathlib import Path
from typing import Any

from kvloom import __version__
from kvloom.spec.files import write_text


def write_page(path: Path, template: str, **values: Any) -> Path:
    import jinja2

    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent / "templates"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    page = environment.get_template(template).render(version=__version__, **values)
    # A file name need not be valid Unicode.
    return write_text(path, page.encode(errors="replace").decode())
