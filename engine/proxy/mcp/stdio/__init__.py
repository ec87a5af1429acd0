"""Serves an MCP server that speaks on stdin and stdout over Streamable HTTP."""
