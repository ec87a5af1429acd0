"""Git for a sandbox: its private git directories, and what may come back from them."""
