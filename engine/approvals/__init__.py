"""Holds requests that no rule covers, and applies the answers of people and approver programs."""
