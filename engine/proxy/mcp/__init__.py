"""Records the tool calls of the Model Context Protocol over HTTP, and applies `mcp` rules."""
