"""The files of the project that the demo's agent works on."""

BUG = """\
    peak = moonphase.transit(day, harbour.longitude)
    local = peak + timedelta(hours=harbour.utc_offset)
"""
FIX = """\
    # A fixed offset is an hour wrong in summer.
    peak = moonphase.transit(day, harbour.longitude, aware=True)
    local = peak.astimezone(harbour.zone)
"""

FILES = {
    "settings.ini": "[harbour]\nzone = west\npassword = made-up-for-the-demo\n",
    "requirements.txt": "click==8.1\nmoonphase==2.0\ntabulate==0.9\n",
    "tides.py": f"""\
from datetime import timedelta

import moonphase

PERIOD = timedelta(hours=12, minutes=25)


def high_tides(day, harbour):
{BUG}    first = local + harbour.lag
    return [first, first + PERIOD]
""",
}
