import io
import json
from unittest import mock

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from crenel.engine.audit import jsonstream

VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.text(max_size=30),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(), inner, max_size=3),
    max_leaves=8,
)
DOCUMENTS = st.dictionaries(st.text(), st.lists(VALUES, max_size=4), max_size=3)


def read(text):
    stream = jsonstream.JsonStream(io.StringIO(text))
    return {name: list(stream.items()) for name in stream.members()}


@settings(deadline=None, derandomize=True, database=None, suppress_health_check=list(HealthCheck))
@given(DOCUMENTS, st.integers(1, 40), st.sampled_from([None, 0, 3]), st.booleans())
def test_any_layout_cut_anywhere_reads_as_json_does(document, chunk, indent, ascii):
    with mock.patch.object(jsonstream, "CHUNK", chunk):
        assert read(json.dumps(document, indent=indent, ensure_ascii=ascii)) == document


@pytest.mark.parametrize(
    "text",
    [
        *("", "[]", "{", '{"a":[1,]}', '{"a":[1 2]}', '{"a":[],}', "{1:[]}", '{"a" []}'),
        *('{"a":[]} x', '{"a":["b', '{"a":[{"b":1,"b":2}]}', '{"a":' + "[" * 200_000),
    ],
    ids=lambda text: text[:24],
)
def test_what_is_not_plain_json_is_refused(text):
    with pytest.raises(ValueError):
        read(text)


def test_an_endless_value_is_refused(monkeypatch):
    monkeypatch.setattr(jsonstream, "VALUE_LIMIT", 1000)
    with pytest.raises(ValueError, match="too long"):
        read('{"a":["' + "x" * 2 * jsonstream.CHUNK + '"]}')
