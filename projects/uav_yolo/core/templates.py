"""The Jinja settings of every HTML page."""

from collections.abc import Callable
from pathlib import Path

import jinja2


def load_template(path: Path, **filters: Callable[..., object]) -> jinja2.Template:
    """The template escapes every value, raises for an undefined one, and may include the files beside it."""
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(path.parent),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= filters
    return environment.get_template(path.name)
