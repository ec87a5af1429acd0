"""Works out what a run changed in its workspace: by line, by file and by step."""
