"""Merges an isolated run's work into the user's folder, with the parts that undo is made of."""
