"""Docker and bubblewrap behind one small interface."""
