"""Turning a plan into fenced transactions."""
