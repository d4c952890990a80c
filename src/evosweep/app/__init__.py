"""Forwards the names that older projects and installed commands import."""
