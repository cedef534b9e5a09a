"""Mappings: their model, their YAML form, and the values that their fields hold."""
