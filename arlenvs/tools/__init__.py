"""Functions, classes and MCP servers as tools, and the base of the environments that are made of tools."""
