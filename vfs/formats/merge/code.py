"""Code and configuration: git's rule for lines, and no name declared twice."""

import ast
import re
import warnings
from collections import Counter
from collections.abc import Iterator

from vfs.formats.merge.identity import requirement_identity
from vfs.formats.merge.sequences import Rules, join_lines

# These guess at any language. A wrong guess can only turn a merge that git would make into a conflict.
_DECLARATION = re.compile(
    r"""
    (?:(?:export|default|pub(?:\(\w+\))?|public|private|protected|static|async|abstract|final)\s+){0,4}
    (?:
        (?:def|class|function|func|fn|fun|struct|enum|interface|trait|type|module|const|let|var)
            \s+(?P<defined>(?:\([^()]*\)\s*)?[\w$]+(?:\.\w+)*)
      | (?!(?:if|for|while|switch|catch|function|else|try|except|finally|default|public|private)\b)
        (?:
            (?P<function>[\w$-]+)\s*\([^()"']*\)\s*\{
          | (?P<quote>["']?)(?P<key>[\w@][\w@/.^~-]*)(?P=quote)\s*(?::(?![:/])|=(?![=>]))
          | (?P<package>[\w@][\w@/.-]*)\ (?:v\d+\.|\(\d+\.)
        )
    )
    | (?P<section>\[[^\[\]]+\])\s*$
    """,
    re.VERBOSE,
)
_MAX_DECLARATION_LENGTH = 300
_PIN = re.compile(r"[\w.-]+(\[[\w,-]+\])?(==|~=|>=)\d")

_FILE_NAME = "<merge>"
# The compiler warns of such things as a bad escape, which are the author's business.
warnings.filterwarnings("ignore", module=_FILE_NAME)


def is_requirements(text: str) -> bool:
    """Whether most of a text's lines pin a package, as those of `requirements/base.txt` do."""
    lines = [line for line in text.splitlines() if line.strip() and not line.startswith(("#", "-", " "))]
    return 2 * sum(bool(_PIN.match(line)) for line in lines) > len(lines)


def repeated_declarations(lines: list[str]) -> Counter[str]:
    """How often each name is declared again in its scope, which indents and [sections] mark out."""
    repeats: Counter[str] = Counter()
    sections: set[str] = set()
    # The indent, the opening line and the names of each scope that is open.
    scopes: list[tuple[int, str, set[str]]] = [(-1, "", set())]
    for line in lines:
        if not (text := line.lstrip()) or text.startswith(("#", "//", ";")):
            continue
        indent = len(line) - len(text)
        if not indent and text.startswith("["):
            scopes = [(-1, text, set())]
        while scopes[-1][0] >= indent:
            scopes.pop()
        if (match := _DECLARATION.match(text, 0, _MAX_DECLARATION_LENGTH)) and match.lastgroup:
            name, (_, opening, names) = match[match.lastgroup], scopes[-1]
            if match["section"] and not indent:
                opening, names = "", sections
            if name in names:
                repeats[_definition(name, opening.strip(" \t\r{:"))] += 1
            names.add(name)
        scopes.append((indent, text, set()))
    return repeats


def python_faults(lines: list[str]) -> Counter[str]:
    try:
        tree = ast.parse(join_lines(lines).encode("utf-8", "surrogateescape"), _FILE_NAME)
        # Only the compiler finds a repeated argument, or a return outside a function.
        compile(tree, _FILE_NAME, "exec", dont_inherit=True)
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return repeated_declarations(lines) + Counter(["Python syntax"])
    repeats: Counter[str] = Counter()
    for node in ast.walk(tree):
        if isinstance(node, ast.Dict):
            names = [f"key {key.value!r}" for key in node.keys if isinstance(key, ast.Constant)]
        elif isinstance(node, ast.Module | ast.ClassDef | ast.FunctionDef | ast.AsyncFunctionDef):
            scope = getattr(node, "name", "")
            names = [_definition(name, scope) for name in _bound_names(node) if name not in "_*"]
        else:
            continue
        repeats += Counter(names) - Counter(set(names))
    return repeats


def _bound_names(scope: ast.Module | ast.ClassDef | ast.FunctionDef | ast.AsyncFunctionDef) -> Iterator[str]:
    """A function's variables are left out, since those are assigned again and again."""
    for node in scope.body:
        if isinstance(node, ast.ClassDef | ast.FunctionDef | ast.AsyncFunctionDef):
            yield node.name
        elif isinstance(node, ast.Import | ast.ImportFrom):
            yield from (alias.asname or alias.name for alias in node.names)
        elif isinstance(node, ast.Assign | ast.AnnAssign) and isinstance(scope, ast.Module | ast.ClassDef):
            targets = node.targets if isinstance(node, ast.Assign) else [node.target]
            yield from (target.id for target in targets if isinstance(target, ast.Name))


def _definition(name: str, scope: str) -> str:
    return f"the definition of {name}" + f" in {scope}" * bool(scope)


CODE = Rules(is_code=True, faults=repeated_declarations)
PYTHON = Rules(is_code=True, faults=python_faults)
REQUIREMENTS = Rules(is_code=True, identity=requirement_identity)
