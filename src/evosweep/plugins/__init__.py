"""Finding a part by its built-in name or its dotted path, and which code may be called."""
