"""The shared `audit_log` table. Importing most of these modules needs the `postgres` extra."""
