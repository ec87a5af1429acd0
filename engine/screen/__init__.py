"""Reads the text that a program which redraws its terminal has shown, each line once."""
