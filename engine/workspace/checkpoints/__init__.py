"""Takes checkpoints of a workspace, and stores their contents and steps."""
