import posixpath
import re
from fnmatch import fnmatchcase
from urllib.parse import unquote

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from support.policies import http, policy, seeded


def allows(pattern, path):
    return policy(f'net allow_http a.test "{pattern}"').decide(http(path=path)).action == "allow"


def denies(pattern, path):
    return policy(f'net deny a.test "{pattern}"').decide(http(path=path)).action == "deny"


@pytest.mark.parametrize(
    ("pattern", "path"),
    [
        ("/pub/**", "/pub"),
        ("/pub/**", "/pub/"),
        ("/pub/**", "/%70ub/a//b;v=1"),
        ("/pub/**", "/pub/@scope%2fpkg"),
        ("/pub/**", "/pub/a...b/..c/100%"),
        ("/**", "/@scope%2fpkg"),
        ("/@scope%2F*", "/@scope%2fpkg"),
        ("/@scope%2Fpkg", "/%40scope%2fpkg"),
        ("/repos/*/issues", "/repos/acme/issues"),
        ("/**/*.tar.*", "/a/b/c.tar.gz"),
        ("/ü/*", "/%C3%BC/x"),
    ],
)
def test_allowed(pattern, path):
    assert allows(pattern, path)


CLIMBS = [
    *("/pub/../private", "/pub/%2e%2E/private", "/pub/.%2e%2fprivate", "/pub/..%5cprivate"),
    *("/pub/..\\private", "/pub/..;/private", "/pub/..%3bx/private", "/pub/%252e%252e/private"),
    *("/pub/.%09./private", "/pub/%c0%ae%c0%ae/private", "/pub/%u002e%u002e/private"),
    *("/pub/..%20/private", "/pub/x/../../private", "/pub/%" + "25" * 99 + "2e./private"),
]


@pytest.mark.parametrize("path", CLIMBS)
def test_no_spelling_climbs_out_of_a_folder(path):
    assert not allows("/pub/**", path)
    assert denies("/private/**", path)


@pytest.mark.parametrize(
    ("pattern", "path"),
    [
        ("/pub/**", "/public"),
        ("/pub/**", "/PUB/x"),
        ("/pub/**", "//pub/x"),
        ("/pub/**", "/pub%2fx"),
        ("/pub/**", "/pub;/x"),
        ("/pub/*", "/pub/a/b"),
        ("/pub/*", "/pub/a%2fb"),
        ("/pub/*", "/pub/a\\b"),
        ("/a/*/c", "/a//c"),
        ("/a/*/c", "/a/./c"),
        ("/*.txt", "/key.pem;.txt"),
        ("/*.txt", "/key.pem#.txt"),
        ("/*.txt", "/key.pem%00.txt"),
        ("/**", "*"),
    ],
)
def test_not_allowed(pattern, path):
    assert not allows(pattern, path)


@pytest.mark.parametrize(
    "path",
    [
        *("/admin/keys", "/ADMIN/Keys", "/%61dmin/keys", "/%2561dmin/keys", "//admin///keys/"),
        *(
            "/admin%2fkeys",
            "/admin\\keys",
            "/admin;x=1/keys;y",
            "/./admin/%2e/keys",
            "/admin/keys.",
        ),
        *("/admin/keys%20", "/admin/keys#x", "/admin/keys%3fx", "/admin;a%2fb/keys", "admin/keys"),
    ],
)
def test_no_spelling_escapes_a_denial(path):
    assert denies("/admin/keys", path)


@pytest.mark.parametrize("path", ["/", "/administrator", "/x/admin", "/@scope%2fpkg", "/a;b//c"])
def test_a_denial_leaves_other_paths_alone(path):
    assert not denies("/admin/**", path)


@pytest.mark.parametrize(
    "pattern", ["/**/a/**/a/**/a/**/a/**/b", "/**/*a*a*a*a*a*b", "/**/*a*/b/**"]
)
@pytest.mark.parametrize("unit", ["/a", "a", "/.", ".", ";", "%2f", "%25", "\\a;b%2f//", "/..x"])
def test_long_paths_do_not_make_matching_backtrack(pattern, unit):
    assert not allows(pattern, "/" + unit * 40_000)


def reference(pattern, segments):
    if pattern[:1] == ["**"]:
        return any(reference(pattern[1:], segments[skip:]) for skip in range(len(segments) + 1))
    if not pattern or not segments:
        return not pattern and not segments
    return fnmatchcase(segments[0], pattern[0]) and reference(pattern[1:], segments[1:])


PATTERNS = st.lists(
    st.sampled_from(["a", "b", "*", "**", "a*", "*b", "*a*b*"]), min_size=1, max_size=5
)


@seeded
@given(PATTERNS, st.lists(st.text("ab", min_size=1, max_size=4), min_size=1, max_size=6))
def test_plain_paths_match_as_a_naive_matcher_says(pattern, segments):
    texts = "/" + "/".join(pattern), "/" + "/".join(segments)
    assert allows(*texts) == denies(*texts) == reference(pattern, segments)


SERVERS = [
    lambda path: path,
    unquote,
    lambda path: unquote(unquote(path)),
    lambda path: unquote(path).replace("\\", "/"),
    lambda path: unquote(re.sub(";[^/]*", "", path)),
    lambda path: path.partition("#")[0],
]
TRICKS = st.sampled_from([*"ab//.;\\#", "/a", "/b", "..", "%2e", "%2f", "%5c", "%252f"])


@settings(seeded, max_examples=1500)
@given(PATTERNS, st.lists(TRICKS, max_size=7).map(lambda parts: "/a" + "".join(parts)))
def test_verdicts_hold_whichever_way_the_server_reads_the_path(pattern, path):
    served = [posixpath.normpath(read(path)).split("/")[1:] for read in SERVERS]
    matches = [reference(pattern, segments) for segments in served]
    text = "/" + "/".join(pattern)
    assert all(matches) or not allows(text, path)
    assert denies(text, path) or not any(matches)
