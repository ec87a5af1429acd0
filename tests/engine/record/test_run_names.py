import re

from crenel.engine.record.run_names import default_name, new_run_id
from crenel.engine.util import paths


def test_each_run_gets_a_name_that_no_other_has():
    ids = []
    for number in range(400):  # Left to chance, five of these would share a name.
        ids.append(new_run_id())
        (paths.run_dir if number % 2 else paths.live_dir)(ids[-1]).mkdir(parents=True)
    names = {*map(default_name, ids)}
    assert len(names) == 400 and all(re.fullmatch("[a-z]+-[a-z]+", name) for name in names)


def test_a_resumed_run_has_a_new_id_and_the_same_name():
    second = new_run_id(named_like=(first := new_run_id()))
    assert second[:8] != first[:8] and default_name(second) == default_name(first)
