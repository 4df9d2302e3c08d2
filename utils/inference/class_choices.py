"""What a user says of a model's classes, by name: which to keep, and which are crops."""

from collections.abc import Iterable, Sequence

from weedling.utils.class_names import ClassResolver
from weedling.utils.console import first_few
from weedling.utils.errors import UserError


def class_indexes(names: Sequence[str], given: str | int | Iterable[str | int] | None) -> tuple[int, ...] | None:
    """One class or several, each a name or a number, as numbers."""
    if given is None:
        return None
    resolver, indexes = ClassResolver(names, {}, [], []), []
    for each in [given] if isinstance(given, str) or not isinstance(given, Iterable) else given:
        if isinstance(each, str) and resolver.knows(each):
            indexes.append(resolver.resolve(each, "") or 0)
        elif each in range(len(names)):
            indexes.append(int(each))
        else:
            raise unknown_class(each, names)
    return tuple(indexes)


def unknown_class(given: object, names: Sequence[str]) -> UserError:
    listed = first_few([f"{name} ({index})" for index, name in enumerate(names)], 80)
    return UserError(f"The model has no class {given!r}. Its classes are {listed}.")


def crop_classes(
    names: Sequence[str], given: Sequence[str] | None, known: Sequence[str] | None = None
) -> tuple[str, ...] | None:
    """Those `given`, or else those `known`, or else any called `crop` or `crop: ...`. None if nothing says."""
    if given is None and known is None:
        return tuple(name for name in names if name.casefold().partition(":")[0].strip() == "crop") or None
    classes, chosen = ClassResolver(names, {}, [], []), given if given is not None else known or ()
    if unknown := [name for name in chosen if not classes.knows(name)]:
        raise UserError(f"The crop {unknown[0]!r} is not one of the classes: {first_few(names, 12)}.")
    return tuple(names[classes.resolve(name, "") or 0] for name in chosen)
