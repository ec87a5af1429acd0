"""Finds and masks secrets before they are recorded. `redactor.py` is the way in."""
