"""YAML files as plain values: nothing in them is ever run."""

from pathlib import Path
from typing import Any

import yaml

from weedling.utils.errors import UserError
from weedling.utils.files import read_text

MAX_VALUES = 1_000_000


def find_yaml(name: str, *folders: Path) -> Path:
    """The file at `name`, or else the one of that name, with or without its suffix, in the first folder that has it."""
    given = Path(name).expanduser()
    for file in [given, *(folder / f"{name}{suffix}" for folder in folders for suffix in ("", ".yaml"))]:
        if file.is_file():
            return file
    shipped = ", ".join(sorted(file.stem for file in folders[-1].glob("*.yaml")))
    raise UserError(f"There is no file {name}. Give the path of a YAML file, or one of: {shipped}.")


def read_yaml(file: Path, *, as_text: bool = False) -> dict[Any, Any]:
    """The mapping in a file. With `as_text` every value stays a string, so a class may be called `no` or `007`."""
    loader_class = yaml.BaseLoader if as_text else yaml.SafeLoader
    try:
        loader = loader_class(read_text(file).expandtabs())
        root = loader.get_single_node()
        if not isinstance(root, yaml.MappingNode):
            raise UserError(f"{file} should hold `key: value` lines.")
        if _count_values(root, file, {}) > MAX_VALUES:
            raise UserError(f"{file}: its aliases expand to more than {MAX_VALUES:,} values. Write the values out.")
        return loader.construct_document(root)
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        quoted = "double-quoted" in (error.context or "")
        remedy = "Put Windows paths in single quotes." if quoted else "Check its quotes, brackets and indentation."
        raise UserError(f"{file}, line {line}: {error.problem}. {remedy}") from None
    except yaml.YAMLError:
        raise UserError(f"{file} holds characters that YAML forbids. Save it as UTF-8 text.") from None
    except RecursionError:
        raise UserError(f"{file} is nested too deeply, or has an alias that contains itself.") from None


def read_layered(
    file: Path, shipped: Path, base: str | None = None, *, as_text: bool = False, _above: tuple[Path, ...] = ()
) -> dict[str, Any]:
    """A file's values, merged over those of the file that its `extends` key names.

    Without that key it extends `base`, unless it is one of the built-in files in the folder `shipped`.
    """
    if file.resolve() in _above:
        raise UserError(f"{file} extends itself.")
    values = read_yaml(file, as_text=as_text)
    parent = values.pop("extends", None if file.resolve().parent == shipped else base)
    if parent is None:
        return values
    folders = [folder for folder in (file.parent, shipped) if folder == shipped or file.stem != Path(str(parent)).stem]
    under = read_layered(
        find_yaml(str(parent), *folders), shipped, base, as_text=as_text, _above=(*_above, file.resolve())
    )
    return _merged(under, values)


def _merged(under: Any, over: Any) -> Any:
    if isinstance(under, dict) and isinstance(over, dict):
        return under | {key: _merged(under.get(key), value) for key, value in over.items()}
    return over


def _count_values(node: yaml.Node, file: Path, counted: dict[int, int]) -> int:
    """How many values a node holds with its aliases expanded. Also refuses a key that is given two different values."""
    if isinstance(node, yaml.ScalarNode):
        return 1
    if id(node) not in counted:
        is_mapping = isinstance(node, yaml.MappingNode)
        children = [part for pair in node.value for part in pair] if is_mapping else node.value
        counted[id(node)] = 1 + sum(_count_values(child, file, counted) for child in children)
        if is_mapping and counted[id(node)] <= MAX_VALUES:
            first: dict[str, yaml.Node] = {}
            for key, value in node.value:
                earlier = first.setdefault(str(key.value), value)
                if earlier is not value and yaml.serialize(earlier) != yaml.serialize(value):
                    line = key.start_mark.line + 1
                    raise UserError(f"{file}, line {line}: `{key.value}` is given twice. Remove one.")
    return counted[id(node)]
