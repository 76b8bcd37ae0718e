"""Categories that a fit did not see: a new site is ordinary, but a renaming is not."""

import unicodedata
from collections.abc import Collection

from calib_bnn._inputs.arrays import preview

UNSEEN_CATEGORIES = ("auto", "common")

_SETTLED = (
    "For the common curve, set unseen_categories='common' "
    "(--unseen-categories common in the shell)."
)


def gist(category: str) -> str:
    """Without what differs between two people who type one name, or a number and its code."""
    plain = "".join(unicodedata.normalize("NFKC", category).casefold().split())
    return plain.rstrip(".").lstrip("0")


def check_spellings(name: str, seen: Collection[str], known: Collection[str]) -> None:
    if new := set(seen).difference(known):
        alike = {gist(category): category for category in known}
        if respelt := sorted(category for category in new if gist(category) in alike):
            raise ValueError(
                f"The covariate {name!r} has {respelt[0]!r}, but fit saw "
                f"{alike[gist(respelt[0])]!r}. If they are one, spell them alike. {_SETTLED}",
            )


def check_categories(name: str, seen: Collection[str], known: Collection[str]) -> None:
    """``seen`` are the distinct categories of a batch."""
    check_spellings(name, seen, known)
    if len(seen) > 1 and known and set(seen).isdisjoint(known):
        raise ValueError(
            f"The covariate {name!r} has {preview(sorted(seen), 4)}, and fit saw none of them, but "
            f"{preview(sorted(known), 4)}. If they were renamed, give them their old names. "
            f"{_SETTLED}",
        )
