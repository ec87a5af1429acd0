"""The Textual app: its screen, its colours, and the actions that reach a run."""
