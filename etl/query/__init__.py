"""Answering questions from the indexes."""
