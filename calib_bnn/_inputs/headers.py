"""What the names of columns say: which hold scores, and for which class."""

import csv
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from functools import cache
from itertools import takewhile

_SCORE_WORDS = re.compile(
    r"p|pr|(log)?(p|prob|proba|probabilit(y|ies)|logit|score|margin|odd|pred|prediction)s?"
    r"|conf|confidence|decision|output|softmax|sigmoid|yhat"
)
_BOOKKEEPING_WORDS = re.compile(
    r"id|uid|uuid|idx|index|key|nr|rownum|rowid|fold|split|weight|group|seed|epoch|step|time"
    r"|timestamp|date|year"
)
_SUMMARY_WORDS = re.compile(r"max|min|mean|sum|total|std|top|value|entropy|loss")
ANSWERS = dict.fromkeys(["yes", "true", "pos", "positive"], True) | dict.fromkeys(
    ["no", "false", "neg", "negative"], False
)
_INDEX_NAMES = re.compile(r"|#|unnamed:.*|_*(index_)?level_\d+_*|row|\.\.\.\d+", re.IGNORECASE)
# The last number in a name. A hyphen after a letter or digit joins, and is no minus sign.
_NUMBERED = re.compile(r"(.*?)((?<![^\W_])-\d{1,9}|\d{1,9})(?:\.0)?(\D*)")


def split_names(text: str) -> list[str]:
    """A list as it is typed on the command line, where a name with a comma is quoted."""
    return [name.strip() for name in next(csv.reader([",".join(text.splitlines())])) or [""]]


def words(name: str) -> list[str]:
    return re.findall(r"[^\W\d_]+|\d+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower())


def sounds_like_a_score(name: str) -> bool:
    return any(map(_SCORE_WORDS.fullmatch, words(name))) and not is_bookkeeping(name)


def is_bookkeeping(name: str) -> bool:
    """An id, an index, a fold, a weight and their like."""
    last = words(name)[-1:]
    return bool(_INDEX_NAMES.fullmatch(name) or any(map(_BOOKKEEPING_WORDS.fullmatch, last)))


def answer_in(name: str) -> bool | None:
    """True for ``p_yes`` or ``positive``, False for ``p_no`` or ``negative``, or else None."""
    rest = [word for word in words(name) if not _SCORE_WORDS.fullmatch(word)]
    return ANSWERS.get(" ".join(rest))


def numbered_families(names: Mapping[int, str]) -> list[dict[int, int]]:
    """Columns such as ``logit_0, logit_1``: for each family, the column of each number."""
    members = defaultdict(list)
    for column, name in names.items():
        if (found := _NUMBERED.fullmatch(name)) and not _INDEX_NAMES.fullmatch(name):
            members[_plain(found[1]), _plain(found[3])].append((int(found[2]), column))
    return [dict(sorted(pairs)) for pairs in members.values() if len(dict(pairs)) == len(pairs) > 1]


def named_families(names: Mapping[int, str], labels: Sequence[str]) -> Iterator[dict[int, str]]:
    """Columns such as ``p_cat, p_dog``: for each family, the class that each column names.

    A family names at least two of the labels, the commonest of which come first. It may name
    classes that are no label.
    """
    keys = {column: _plain(name) for column, name in names.items()}
    wanted = [_plain(label) for label in labels]
    if len(set(wanted)) < len(wanted) and len(set(keys.values())) < len(keys):
        keys, wanted = dict(names), list(labels)  # Classes such as "a" and "A".
    label_of = dict(zip(wanted[::-1], labels[::-1], strict=True))
    affixes = {
        (key[: found.start()], key[found.end() :])
        for anchor in wanted[:2]
        for key in keys.values()
        for found in re.finditer(re.escape(anchor), key)
    }
    for prefix, suffix in sorted(affixes):
        family = {}
        for column, key in keys.items():
            core = slice(len(prefix), len(key) - len(suffix))
            if key.startswith(prefix) and key.endswith(suffix) and key[core]:
                is_extra = is_bookkeeping(key[core]) or _SUMMARY_WORDS.fullmatch(key[core])
                if key[core] in label_of or not is_extra:
                    family[column] = label_of.get(key[core], names[column][core])
        if len(set(family.values()).intersection(labels)) >= min(2, len(labels)):
            yield family


def label_in(name: str, labels: Sequence[str]) -> str | None:
    """The label whose words stand in the name; the longest, if several do."""
    text = _phrase(name)
    found = [label for label in labels if _phrase(label).strip() and _phrase(label) in text]
    # Labels such as <=50K and >50K have the same words.
    found = [label for label in found if label.casefold() in name.casefold()] or found
    found.sort(key=len)
    return found[-1] if found and (len(found) == 1 or len(found[-2]) < len(found[-1])) else None


def names_only(name: str, label: str) -> bool:
    """True for ``p_ham`` and ``ham``, but ``no_show_risk`` only mentions ``no``."""
    own = words(label)
    return [word for word in words(name) if word in own or not _SCORE_WORDS.fullmatch(word)] == own


def label_stems(names: Sequence[str]) -> list[str]:
    """``cat, dog`` for ``y_cat, y_dog``: the names without the words that all share at an end."""
    parts = [re.findall(r"[^\W\d_]+|\d+|.", name) for name in names]
    for _ in ("start", "end"):
        shared = takewhile(lambda words: len(set(words)) == 1, zip(*parts, strict=False))
        length = len(list(shared))
        parts = [each[length:][::-1] for each in parts]
    stems = list(map("".join, parts))
    return stems if all(stems) else list(names)


def named_after(labels: Sequence[str], names: Mapping[int, str]) -> list[list[int]]:
    """Each set of columns that names every yes-or-no label once in one pattern, in their order."""
    stems, found = label_stems(labels), []
    for family in named_families(names, stems):
        column_of = {stem: column for column, stem in family.items()}
        if sorted(stem for stem in family.values() if stem in stems) == sorted(set(stems)):
            found.append([column_of[stem] for stem in stems])
    return [each for each in found if len(set(each)) == len(labels)]


@cache
def _phrase(name: str) -> str:
    return f" {' '.join(words(name))} "


def _plain(name: str) -> str:
    """A name in lower case and with one kind of joint. Its length stays the same."""
    return re.sub(r"[ .-]", "_", "".join(letter.lower()[0] for letter in name))
