"""Matching class names whatever their case, punctuation or grammatical number, and finding misspelt ones."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Sequence

_IRREGULAR_PLURALS = {"people": "person", "men": "man", "children": "child", "geese": "goose", "oxen": "ox"}
_PLURAL_SUFFIXES = (("s", ""), ("es", ""), ("ies", "y"), ("ves", "f"), *_IRREGULAR_PLURALS.items())
# Shorter words often differ by one letter, as `pole` and `pile` or `bus` and `bush` do.
_MIN_SUBSTITUTION_LENGTH = 5
_MIN_INSERTION_LENGTH = 4
_MIN_TYPO_LENGTH = 3
# Below this length another first letter usually makes another word, as in `goose` and `moose`.
_MIN_FIRST_LETTER_TYPO_LENGTH = 7
_MAX_TYPO_LENGTH = 64
# Numbers, Roman numerals and single letters enumerate classes, as in `type_a`, `typeB` and `grade ii`.
_ENUMERATOR_PATTERN = re.compile(r"\d+|[a-z]|[ivx]+")
_WORD_BOUNDARY_PATTERN = re.compile(r"[\s_-]+|(?<=[a-z])(?=[A-Z])|(?<=\d)(?=\D)|(?<=\D)(?=\d)")
# Names of different objects that the rules would take for typing errors of each other.
_DISTINCT_WORD_GROUPS = (
    ("truck", "trunk", "track"),
    ("house", "horse", "hose"),
    ("plane", "plant", "planet", "plate", "plank"),
    ("train", "trail"),
    ("trailer", "trawler"),
    ("bike", "biker"),
    ("crane", "crate"),
    ("grass", "glass"),
    ("shirt", "skirt", "short"),
    ("smoke", "smoker"),
    ("boar", "board"),
    ("beach", "bench"),
    ("tower", "towel"),
    ("stone", "store", "stove"),
    ("paddle", "puddle"),
)


def find_matching_class(name: str, candidates: Sequence[str]) -> int | None:
    """The index of the candidate that names the same class. An exact match has priority over an inflected one."""
    if name in candidates:
        return candidates.index(name)
    key, candidate_keys = _compute_key(name), [_compute_key(candidate) for candidate in candidates]
    if key in candidate_keys:
        return candidate_keys.index(key)
    forms = _list_singular_forms(key)
    return next((index for index, other in enumerate(candidate_keys) if forms & _list_singular_forms(other)), None)


def find_near_spellings(names: Sequence[str], candidates: Sequence[str]) -> dict[str, str]:
    """Map names to another candidate that differs only in case, punctuation, grammatical number or one typing error."""
    candidates_by_variant = defaultdict(list)
    for candidate in candidates:
        for variant in _list_variants(candidate):
            candidates_by_variant[variant].append(candidate)
    spellings = {}
    for name in names:
        similar_names = {other for variant in _list_variants(name) for other in candidates_by_variant.get(variant, ())}
        if near_name := next((other for other in sorted(similar_names - {name}) if _is_near(name, other)), None):
            spellings[name] = near_name
    return spellings


def _list_variants(name: str) -> set[tuple[str, ...]]:
    """Near spellings have one of these in common, so that not every pair of names has to be compared."""
    key = _compute_key(name)
    deletions = {key[:index] + key[index + 1 :] for index in range(len(key))} if len(key) <= _MAX_TYPO_LENGTH else ()
    numbers = re.findall(r"\d+", key)
    return {(form, *numbers) for form in _list_singular_forms(key).union(deletions)}


def _is_near(name: str, other: str) -> bool:
    if find_matching_class(name, [other]) is not None:
        return True
    if _list_enumerators(name) != _list_enumerators(other):
        return False
    differing_words = set(_split_words(name)) ^ set(_split_words(other))
    if any(differing_words.issubset(group) for group in _DISTINCT_WORD_GROUPS):
        return False
    return _is_typing_error(*sorted((_compute_key(name), _compute_key(other)), key=len))


def _is_typing_error(shorter: str, longer: str) -> bool:
    """Compare two keys that have a variant in common."""
    has_ideographs = any(unicodedata.east_asian_width(character) == "W" for character in longer)
    if len(shorter) < _MIN_TYPO_LENGTH or has_ideographs:
        return False
    if sorted(shorter) == sorted(longer) or _collapse_repeats(shorter) == _collapse_repeats(longer):
        return True
    is_insertion = len(shorter) < len(longer)
    if not is_insertion and sum(first != second for first, second in zip(shorter, longer, strict=True)) > 1:
        return False
    if shorter.isascii() != longer.isascii():  # An accent, or a letter of another alphabet that looks the same.
        return True
    if shorter[0] != longer[0]:
        return len(shorter) >= _MIN_FIRST_LETTER_TYPO_LENGTH
    return len(shorter) >= (_MIN_INSERTION_LENGTH if is_insertion else _MIN_SUBSTITUTION_LENGTH)


def _collapse_repeats(key: str) -> str:
    return re.sub(r"(.)\1+", r"\1", key)


def _split_words(name: str) -> list[str]:
    return [word.casefold() for word in _WORD_BOUNDARY_PATTERN.split(name)]


def _list_enumerators(name: str) -> list[str]:
    return list(filter(_ENUMERATOR_PATTERN.fullmatch, _split_words(name)))


def _compute_key(name: str) -> str:
    return re.sub(r"[\s_-]+", "", name.casefold())


def _list_singular_forms(key: str) -> set[str]:
    """`key`, and each word that it could be the plural of."""
    stems = {key.removesuffix(plural) + singular for plural, singular in _PLURAL_SUFFIXES if key.endswith(plural)}
    return {key} | {stem for stem in stems if len(stem) > 1}
