"""The panes, one a file. `registry.py` lists them, and `base.py` holds what they share."""
