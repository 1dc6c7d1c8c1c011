"""Stand-ins for compiled modules, which a repository calls from Python wrappers of its own."""
