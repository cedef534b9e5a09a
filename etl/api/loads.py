"""Loading, verifying and dropping tables."""

from etl.api.base import Base


class Loads(Base):
    pass
