"""What the dashboard shows, without the showing: numbered rows over a run's files."""
