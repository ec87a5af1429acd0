"""Takes back what a run changed in its workspace, and puts it back again."""
