"""An image's root is held in through the relay too, which is a thread of init."""
# ruff: noqa: F401

import pytest

from tests.engine.sandbox.test_zone_sandboxes import (
    printed,
    run_with,
    test_an_images_root_can_become_another_user_and_no_more,
)

pytestmark = pytest.mark.usefixtures("distant")
