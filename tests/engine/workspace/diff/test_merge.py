"""Three-way merges of texts."""

import pytest

from crenel.engine.workspace.diff.merge import MergeConflict, merge_texts


def text(letters):
    return "".join(f"{letter}\n" for letter in letters).encode()


@pytest.mark.parametrize(
    ("base", "one", "other", "merged"),
    [
        ("abcde", "Abcde", "abcdE", "AbcdE"),
        ("abc", "aXc", "aXc", "aXc"),
        ("abc", "Abc", "aBc", "ABc"),
        ("ab", "a", "abc", "ac"),
        ("abc", "aXc", "aYc", None),
        ("abc", "ac", "aBc", None),
        ("ab", "aXb", "aYb", None),
        ("abcd", "ad", "abXcd", None),
        ("ab", "aX", "abX", None),
    ],
)
def test_merges(base, one, other, merged):
    for sides in ((one, other), (other, one)):
        if merged:
            assert merge_texts(text(base), *map(text, sides)) == text(merged)
        else:
            with pytest.raises(MergeConflict):
                merge_texts(text(base), *map(text, sides))


def test_a_merge_never_joins_two_lines():
    with pytest.raises(MergeConflict):
        merge_texts(b"a\nb\n", b"a", b"a\nb\nc\n")
