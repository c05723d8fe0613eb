"""Reading Claude Code's files: its settings, its policy and its plugins."""
