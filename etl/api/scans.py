"""Filters and aggregates over any keys."""

from etl.api.base import Base


class Scans(Base):
    pass
