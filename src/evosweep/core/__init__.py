"""Protocols and small pure helpers that everything else builds on."""
