"""Which request a key press answers, on a clock that the test moves."""

import pytest

from crenel.engine.view.approval_selection import SETTLE_SECONDS, ApprovalSelection


class Desk:
    def __init__(self):
        self.now = 0.0
        self.questions = ApprovalSelection(lambda: self.now)

    def show(self, *questions):
        return self.questions.update({"run": {"questions": list(questions)}})

    def look(self):
        self.now += SETTLE_SECONDS

    def pressed(self, scope="once"):
        answer = self.questions.answer(allow=True, scope=scope)
        return answer and (answer["question"], answer["newest"], answer["applies_to"])


def question(number, state="waiting", **fields):
    usual = {"newest": number, "asked_at": number, "method": "GET", "wildcard": "*.a.test"}
    return {"id": number, "state": state, **usual, **fields}


@pytest.fixture
def desk():
    desk = Desk()
    desk.show(question(2))
    assert desk.pressed() is None
    desk.look()
    return desk


def test_a_newcomer_rings_but_does_not_take_the_cursor(desk):
    assert desk.show(question(1), question(2), question(3))
    assert not desk.show(question(1), question(2), question(3))
    assert desk.pressed() == (2, 2, "host")


@pytest.mark.parametrize("fate", [[], [question(2, "denied")], [question(2, "abandoned")]])
def test_one_that_slides_under_the_cursor_cannot_be_answered_at_once(desk, fate):
    desk.show(question(2), question(3))
    desk.look()
    desk.show(*fate, question(3))
    assert desk.pressed() is None
    desk.look()
    assert desk.pressed() == (3, 3, "host")


def test_a_request_that_has_just_joined_the_count_is_left_out(desk):
    desk.show(question(2, newest=8))
    desk.now += SETTLE_SECONDS * 0.75
    desk.show(question(2, newest=9))
    assert desk.pressed() == (2, 2, "host")
    desk.now += SETTLE_SECONDS * 0.5
    assert desk.pressed() == (2, 8, "host")


def test_a_waiting_request_takes_the_cursor_from_a_denied_one(desk):
    desk.show(question(2, "denied"))
    desk.look()
    desk.show(question(2, "denied"), question(3))
    assert (desk.questions.selected.key, desk.pressed()) == (("run", 3), None)


def test_the_persons_own_choice_can_be_answered_at_once_and_starts_from_the_host(desk):
    desk.show(question(2), question(3))
    desk.look()
    desk.questions.next_choice()
    assert (desk.pressed("run"), desk.pressed()) == ((2, 2, "wildcard"), (2, 2, "host"))
    desk.questions.select(1)
    assert desk.pressed("run") == (3, 3, "host")


def test_a_step_onto_a_request_that_has_just_appeared_does_not_answer_it(desk):
    desk.show(question(2), question(3))
    desk.questions.select(1)
    assert desk.pressed() is None


def test_a_raw_connection_under_a_public_suffix_offers_only_its_host(desk):
    desk.show(question(3, method="", wildcard=None))
    assert desk.questions.choices() == ["host"]
