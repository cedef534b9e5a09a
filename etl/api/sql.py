"""SQL over the tables."""

from etl.api.base import Base


class Sql(Base):
    pass
