"""Writes and reads the shared `audit_log` table. Most modules here need the `postgres` extra."""
