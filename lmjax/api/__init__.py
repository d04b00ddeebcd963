"""The public entry points. Each command is a thin call of one of these, with the same words."""
