"""Works out from an ended run what `crenel resume` starts."""
