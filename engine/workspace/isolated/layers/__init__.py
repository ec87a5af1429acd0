"""Shares large dependency folders between private copies, as read-only layers of an overlay."""
