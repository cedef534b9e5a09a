"""Event streams and triggers."""

from etl.api.base import Base


class Events(Base):
    pass
