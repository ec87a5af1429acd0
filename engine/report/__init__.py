"""Writes a run's report for a reviewer: one page of HTML, or Markdown for a pull request."""
