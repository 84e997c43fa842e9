"""Reads the config text that MMEngine stores in a checkpoint, as data. MMEngine itself would execute it."""

import ast
from collections.abc import Collection

MAX_TEXT_LENGTH = 500_000


def parse_config_text(text: str, keys: Collection[str]) -> dict:
    """The values that `text` assigns to `keys`. Other statements are ignored.

    Raises:
        ValueError: `text` is not Python, or one of these values is not built from literals and `dict(...)`.
    """
    if len(text) > MAX_TEXT_LENGTH:
        raise ValueError(f"it has more than {MAX_TEXT_LENGTH:,} characters")
    values = {}
    try:
        for statement in ast.parse(text).body:
            match statement:
                case ast.Assign(targets=[ast.Name(id=key)]) if key in keys:
                    values[key] = _parse_value(statement.value)
    except (SyntaxError, TypeError, MemoryError, RecursionError) as error:
        raise ValueError(str(error)) from error
    return values


def _parse_value(node: ast.expr) -> object:
    match node:
        case ast.Call(func=ast.Name(id="dict"), args=[]):
            return {keyword.arg: _parse_value(keyword.value) for keyword in node.keywords}
        case ast.Call(func=ast.Name(id="dict"), args=[ast.Dict() as mapping], keywords=[]):
            return _parse_value(mapping)
        case ast.Dict():
            pairs = zip(node.keys, node.values, strict=True)
            return {key and _parse_value(key): _parse_value(value) for key, value in pairs}
        case ast.List():
            return [_parse_value(item) for item in node.elts]
        case ast.Tuple():
            return tuple(_parse_value(item) for item in node.elts)
        case ast.Constant() | ast.UnaryOp(operand=ast.Constant()):
            return ast.literal_eval(node)
    raise ValueError(f"line {node.lineno} is not a literal")
