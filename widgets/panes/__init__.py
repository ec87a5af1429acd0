"""The panes, one a file. `base.py` holds what they share."""
