"""Functions that turn runs, log lines, requests and changes into styled text."""
