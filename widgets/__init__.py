"""The dashboard's panes and controls, one a file."""
