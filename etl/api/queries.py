"""Queries by index."""

from etl.api.base import Base


class Queries(Base):
    pass
