"""Injects secrets into requests, and masks them where a response reflects them."""
