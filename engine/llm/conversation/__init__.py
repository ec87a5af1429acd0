"""Turns model calls into a conversation: threads of messages, each of which is recorded once."""
