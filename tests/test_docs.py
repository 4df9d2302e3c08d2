"""The docs' commands, links and names, checked against the code. No command is run."""

import dataclasses
import importlib
import re
import shlex
import typing
from string import Template

import pytest
from support import ROOT

from weedling.models.yolo import read_config
from weedling.utils.cli import parse
from weedling.utils.data.spec import read_spec
from weedling.utils.errors import UserError
from weedling.utils.ssod.settings import SemiSupervisedRecipe
from weedling.utils.training.recipe import read_recipe

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
YAMLS = sorted(file for folder in ("data", "models", "benchmarks") for file in (ROOT / folder).rglob("*.yaml"))
# Datasets that aren't shipped: the reader's own, as the README explains, and the one that pick.py writes.
READERS_DATASETS = {"field.yaml", "photos/", "runs/pick/exp/data.yaml"}
FENCED = re.compile(r"^ *```(\w*)\n(.*?)^ *```", re.MULTILINE | re.DOTALL)
PROGRAM = re.compile(r"(?:python3? -m ((?:weedling|benchmarks)\.[\w.]+)|weedling (\w+)|(?:python3? )?(\w+)\.py)(?= |$)")
SOURCE_PATH = re.compile(r"(?<![\w/.-])(?:benchmarks|data|docs|models|tests|utils)/(?:[\w./-]*[\w/])?")


def code_spans(text):
    return [" ".join(span.split()) for span in re.findall(r"`([^`]+)`", FENCED.sub("", text))]


def shell_commands(text):
    """The commands in a page's bash blocks, as lists of words, with the block's own variables filled in."""
    for block in (block for language, block in FENCED.findall(text) if language == "bash"):
        variables = {}
        for line in re.split(r"\n|&&", block.replace("\\\n", " ")):
            words = [Template(word).safe_substitute(variables) for word in shlex.split(line, comments=True)]
            while words and (assignment := re.fullmatch(r"(\w+)=(.*)", words[0])):
                variables[assignment[1]] = assignment[2]
                words.pop(0)
            if words[:1] == ["torchrun"]:
                words = words[[word.endswith(".py") for word in words].index(True) :]
            yield words


def options_of(module_name):
    module = importlib.import_module(module_name)
    return module.execute.__annotations__["options"] if hasattr(module, "execute") else module.Options


def program_and_arguments(words):
    """The module that a command runs, and its arguments, or None if the program is not ours."""
    if found := PROGRAM.match(" ".join(words)):
        return found[1] or f"weedling.{found[2] or found[3]}", words[len(found[0].split()) :]
    return None


def check_command(module_name, arguments):
    options = parse(options_of(module_name), "", arguments)

    def values(name):
        value = getattr(options, name, None) or ()
        return (value,) if isinstance(value, str) else value

    for name in set(values("data")) - READERS_DATASETS:
        read_spec(name)
    for name in values("cfg"):
        read_config(name)
    for name in (*values("recipe"), *values("recipes")):
        read_recipe(name, "default")
    for flags in (*values("flags"), *values("alone_flags")):  # benchmarks.accuracy passes these on.
        check_command("weedling.train_ssod", shlex.split(flags))


def broken_commands(text):
    for module_name, arguments in filter(None, map(program_and_arguments, shell_commands(text))):
        try:
            check_command(module_name, arguments)
        except (ModuleNotFoundError, UserError) as error:
            yield f"{module_name} {shlex.join(arguments)}: {error}"
        except SystemExit as stop:
            if stop.code:  # --help exits with 0.
                yield f"{module_name} refuses {shlex.join(arguments)}"


def unknown_flags(text):
    """In running text a command may be incomplete, as in `pick.py --weights`, so only its flags' names are checked."""
    for words in (span.split() for span in code_spans(text) if " --" in span):
        if command := program_and_arguments(words):
            module_name, arguments = command
            known = {"--help"}
            for field in dataclasses.fields(options_of(module_name)):
                known |= {f"--{field.name.replace('_', '-')}", *field.metadata["aliases"]}
            flags = {word.partition("=")[0] for word in arguments if word.startswith("--")}
            yield from (f"{module_name} has no {flag}" for flag in sorted(flags - known))


def anchors(page):
    """As GitHub makes them from the headings."""
    headings = re.findall(r"^#+ (.+)", FENCED.sub("", page.read_text()), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def dead_links(text, page=ROOT / "docs/methods.md"):
    for link in re.findall(r"\]\((?!https?://)([^)]+)\)", FENCED.sub("", text)):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        if not target.exists() or (anchor and anchor not in anchors(target)):
            yield link


def dead_source_names(text):
    """Paths in the repository that don't exist, and classes or functions that aren't in the file named for them."""
    yield from (path for path in SOURCE_PATH.findall(text) if not (ROOT / path).exists())
    for name, path in re.findall(r"`(\w+)` in `([\w/]+/\w+\.py)`", text):
        if (ROOT / path).exists() and not re.search(rf"^(class|def) {name}\b", (ROOT / path).read_text(), re.MULTILINE):
            yield f"{name} in {path}"


def unknown_settings(text):
    """Dotted recipe keys, such as `ssod.scout.weight`."""
    sections = "|".join(typing.get_type_hints(SemiSupervisedRecipe))
    for span in code_spans(text):
        if re.fullmatch(rf"({sections})(\.\w+)+", span) and not span.endswith(".py"):
            section = SemiSupervisedRecipe
            for key in span.split("."):
                section = typing.get_type_hints(section).get(key) if dataclasses.is_dataclass(section) else None
            if section is None:
                yield span


@pytest.fixture(autouse=True)
def in_the_repository(own_folder, monkeypatch):
    monkeypatch.chdir(ROOT)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_a_page_agrees_with_the_code(page):
    text = page.read_text()
    checks = (broken_commands, unknown_flags, dead_source_names, unknown_settings)
    assert [*dead_links(text, page), *(problem for check in checks for problem in check(text))] == []


def test_comments_in_yaml_files_name_paths_that_exist():
    comments = "\n".join(comment for file in YAMLS for comment in re.findall(r"(?:^|\s)# (.*)", file.read_text()))
    assert SOURCE_PATH.search(comments) and list(dead_source_names(comments)) == []


def test_the_readme_lists_every_page():
    listed = re.findall(r"^\| \[.+?\]\((docs/.+?)\)", (ROOT / "README.md").read_text(), re.MULTILINE)
    assert sorted(ROOT / path for path in listed) == PAGES[1:]


@pytest.mark.parametrize(
    "command",
    [
        "python train.py --rect",
        "python evaluate.py",
        "python val.py --data sesame.yaml",
        "cd weedling && python train_ssod.py \\\n  --recipe unheard-of",
        "python train.py --cfg yolov5z",
        "weedling export --include coreml",
        "CUDA_VISIBLE_DEVICES=0,1 torchrun --nproc-per-node 2 train.py --sync-bn",
        "python -m benchmarks.accuracy --data coco --recipes benchmarks/recipes/gone.yaml",
        'FLAGS="--flags=--download --quad"\npython -m benchmarks.accuracy --data coco "$FLAGS"',
    ],
)
def test_a_broken_command_is_found(command):
    assert len(list(broken_commands(f"```bash\npython val.py --data coco # works\n{command}\n```"))) == 1


@pytest.mark.parametrize(
    ("check", "right", "wrong"),
    [
        (unknown_flags, "`pick.py --weights`", "`pick.py --steps`"),
        (dead_links, "[a](method.md)", "[a](gone.md)"),
        (dead_links, "[a](../README.md#limits)", "[a](../README.md#gone)"),
        (dead_source_names, "See utils/cli.py.", "See utils/gone.py."),
        (dead_source_names, "`parse` in `utils/cli.py`", "`Gone` in `utils/cli.py`"),
        (unknown_settings, "`ssod.scout.weight`", "`ssod.scout.gone`"),
    ],
)
def test_a_dead_name_is_found(check, right, wrong):
    assert not list(check(right)) and len(list(check(wrong))) == 1
