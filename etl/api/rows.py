"""Reading and writing single rows."""

from etl.api.base import Base


class SingleRows(Base):
    pass
