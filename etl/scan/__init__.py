"""Filters, projections and aggregates that run inside the server, over any keys."""
