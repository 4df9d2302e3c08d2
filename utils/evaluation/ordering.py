"""The order in which classes are shown: weeds first, since a mean over all classes can hide that they are missed."""

from collections.abc import Collection, Iterable


def weeds_first(names: Iterable[str], crops: Collection[str] | None) -> list[str]:
    """If the crops are unknown, the classes with "weed" in their name go first."""
    return sorted(names, key=lambda name: "weed" not in name.casefold() if crops is None else name in crops)
