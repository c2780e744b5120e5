"""The format that a file's name stands for. A name that tells nothing is code, which merges most warily."""

import os
import re
from enum import Enum, auto


class Format(Enum):
    """A kind of file that has its own rules for merging."""

    MARKDOWN = auto()
    PROSE = auto()
    LOG = auto()
    JSON = auto()
    NOTEBOOK = auto()
    YAML = auto()
    TOML = auto()
    CSV = auto()
    PYTHON = auto()
    REQUIREMENTS = auto()
    CODE = auto()


# The first pattern that matches the whole name, in any letter case, decides.
_NAMES = {
    Format.MARKDOWN: r".*\.(md|markdown|mdx|mdc|mdown|mkd|qmd|rmd)",
    Format.REQUIREMENTS: r"(.*[-_.])?(requirements|constraints)([-_.].*)?\.(txt|in)",
    Format.CODE: r"(cmakelists|robots|conanfile)\.txt",
    Format.PROSE: r".*\.(txt|text|rst|adoc|asciidoc|org)"
    r"|readme|notes?|todo|changelog|changes|history|news|authors|contributors|journal|diary|minutes",
    Format.NOTEBOOK: r".*\.ipynb",
    Format.JSON: r".*\.json",
    Format.YAML: r".*\.(ya?ml|cff)|(pixi|pubspec)\.lock",
    Format.TOML: r".*\.toml|(cargo|uv|poetry|pdm)\.lock|pipfile",
    Format.CSV: r".*\.(csv|tsv|tab|psv)",
    Format.PYTHON: r".*\.py[iw]?",
    Format.LOG: r".*\.(jsonl|ndjson)|(.*[-_.])?logs?([-_.][-_.0-9]+)?",
}
_PATTERNS = {form: re.compile(names, re.IGNORECASE | re.DOTALL) for form, names in _NAMES.items()}


def format_of(name: str | bytes) -> Format:
    """`name` may be a whole path."""
    last = os.fsdecode(name).rpartition("/")[2]
    return next((form for form, pattern in _PATTERNS.items() if pattern.fullmatch(last)), Format.CODE)


def is_markdown(name: str | bytes) -> bool:
    return format_of(name) is Format.MARKDOWN


def keeps_both_insertions(name: str | bytes) -> bool:
    """Prose and logs, in which lines that two agents add at one place cannot make each other wrong."""
    return format_of(name) in (Format.MARKDOWN, Format.PROSE, Format.LOG)
