"""Choosing the reader for an input."""

import dataclasses
import re

from etl.engine import Engine
from etl.extract import names
from etl.extract.formats.delimited import DelimitedReader
from etl.extract.formats.reader import Reader
from etl.extract.inputs import ZIP_START, ByteInput, Input
from etl.extract.model import ReadOptions
from etl.extract.sources.folders import PartFolder
from etl.extract.sources.objects import Frame, OpenFile, Records
from etl.progress import Progress

_STARTS = {
    ".json": rb'(\xef\xbb\xbf)?\s*(\{\s*"|\[\s*(\{|\]\s*$))',
    ".parquet": rb"PAR1\x15",
    ".xlsx": ZIP_START + rb"|\xd0\xcf\x11\xe0",
}


def reader_for(engine: Engine, input: Input, options: ReadOptions, progress: Progress) -> Reader:
    """Make the reader for an input's format. The first bytes decide only where the name doesn't."""
    if isinstance(input, PartFolder):
        from etl.extract.formats.folder import FolderReader

        input.fetch()
        parts = [reader_for(engine, part.file, options, Progress()) for part in input.parts]
        return FolderReader(engine, input, options, progress, parts)
    if isinstance(input, Frame):
        from etl.extract.formats.objects import FrameReader

        return FrameReader(engine, input, options, progress)
    if isinstance(input, Records) or (isinstance(input, OpenFile) and input.is_text):
        # The text is already decoded, so the mapping's encoding no longer applies.
        options = dataclasses.replace(options, encoding="utf-8")
    if isinstance(input, Records):
        from etl.extract.formats.objects import RecordsReader

        return RecordsReader(engine, input, options, progress)
    if not isinstance(input, ByteInput):
        from etl.extract.formats.database import DatabaseReader

        return DatabaseReader(engine, input, options, progress)
    with input.unchanged():
        content = input.content
    suffix = names.suffix(content.name)
    if suffix not in (*names.JSON_SUFFIXES, *names.PARQUET_SUFFIXES, *names.WORKBOOK_SUFFIXES):
        suffix = next((end for end, start in _STARTS.items() if re.match(start, content.start)), "")
    if suffix in names.JSON_SUFFIXES:
        from etl.extract.formats.json import JsonReader

        return JsonReader(engine, input, options, progress)
    if suffix in names.PARQUET_SUFFIXES:
        from etl.extract.formats.parquet import ParquetReader

        return ParquetReader(engine, input, options, progress)
    if suffix in names.WORKBOOK_SUFFIXES:
        from etl.extract.formats.workbook import WorkbookReader

        return WorkbookReader(engine, input, options, progress)
    return DelimitedReader(engine, input, options, progress)
