"""Helpers for tests that follow a tool call through a whole run."""

import json

from crenel.engine.control import client


def final_spans(lines):
    """By id, each span as it was last written."""
    return {span["span_id"]: span for span in lines}


def named(spans, name):
    found = (span for span in spans.values() if span["name"] == name)
    return sorted(found, key=lambda span: span["start"])


def lineage(spans, span):
    """The span and all above it, innermost first."""
    return (
        [span, *lineage(spans, spans[span["parent_span_id"]])] if span["parent_span_id"] else [span]
    )


def question_about(crenel, run_id, destination):
    """The question that waits for `destination`, if any. Every other one is denied."""
    wanted = None
    for question in map(json.loads, crenel("pending", run_id, "--output=json").stdout.splitlines()):
        if f"{question['host']}:{question['port']}" == destination:
            wanted = question
        else:
            which = {"question": question["id"], "newest": question["newest"]}
            how = {"allow": False, "scope": "run", "applies_to": "host", "by": "test"}
            client.answer(run_id, which | how)
    return wanted
