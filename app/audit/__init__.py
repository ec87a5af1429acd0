"""The options and the printing that the `crenel audit` commands share."""
