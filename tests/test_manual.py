"""The manual's links, commands, options and imports exist."""

import ast
import importlib
import re
import shlex
from pathlib import Path

import pytest

from uav_yolo.cli.entry import build_parser
from uav_yolo.core.configs import CONFIG_ROOT, find_config

REPOSITORY = Path(__file__).parents[1]
PAGE_PATTERNS = ("*.md", "docs/*.md", "data/README.md", "projects/**/*.md")
PAGES = sorted(path for pattern in PAGE_PATTERNS for path in REPOSITORY.glob(pattern))
FENCED_BLOCK = re.compile(r"^```(\w*)\n(.*?)^```", re.MULTILINE | re.DOTALL)

for_each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.relative_to(REPOSITORY).as_posix())


def read_prose(page):
    return FENCED_BLOCK.sub("", page.read_text("utf-8"))


def list_anchors(page):
    """The anchors that GitHub generates for the headings of `page`."""
    headings = re.findall(r"^#+ (.+)", read_prose(page), re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


def list_commands(page):
    """The arguments of each `uav-yolo` command in a code block, with its optional arguments included."""
    text = page.read_text("utf-8").replace("\\\n", " ")
    lines = re.findall(r"^ *(?:srun \S+ )?uav-yolo ([^>\n]+)", text, re.MULTILINE)
    return [shlex.split(re.sub(r"\[(--.*?)\]", r"\1", line), comments=True) for line in lines]


@for_each_page
def test_links_have_targets(page):
    broken_links = []
    for link in re.findall(r"\]\((?!https?:)([^)]+)\)", read_prose(page)):
        relative_path, _, anchor = link.partition("#")
        target = page.parent / relative_path if relative_path else page
        if not target.exists() or (anchor and anchor not in list_anchors(target)):
            broken_links.append(link)
    assert broken_links == []


def test_readme_links_to_every_page():
    readme = read_prose(REPOSITORY / "README.md")
    assert [page.name for page in REPOSITORY.glob("docs/*.md") if f"(docs/{page.name})" not in readme] == []


def test_commands_parse():
    parser = build_parser()
    commands = [arguments for page in PAGES for arguments in list_commands(page)]
    assert {"data", "detect", "export", "import", "report", "score", "table", "test", "train"} <= {
        arguments[0] for arguments in commands
    }
    for arguments in commands:
        assert callable(parser.parse_args(arguments).run_command), arguments


@for_each_page
def test_named_scripts_and_configs_exist(page):
    text = page.read_text("utf-8")
    scripts = re.findall(r"(?<![\w/])(?:benchmarks|tests|tools)/[\w/]+\.(?:py|sh)", text)
    assert [script for script in scripts if not (REPOSITORY / script).is_file()] == []
    for stock_config in re.findall(r"mm(?:det|yolo)::\S+\.py", text):
        assert find_config(stock_config).is_file()
    for shipped_config in re.findall(r"uav_yolo::(\S+\.py)", text):
        assert (CONFIG_ROOT / shipped_config).is_file()


@for_each_page
def test_python_examples_import_existing_names(page):
    examples = [code for language, code in FENCED_BLOCK.findall(page.read_text("utf-8")) if language == "python"]
    for statement in ast.parse("\n".join(examples)).body:
        if isinstance(statement, ast.ImportFrom) and statement.module.startswith("uav_yolo"):
            module = importlib.import_module(statement.module)
            assert [alias.name for alias in statement.names if not hasattr(module, alias.name)] == []
