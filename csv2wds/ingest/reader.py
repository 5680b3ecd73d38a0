"""Reads a unit of files: chunks are cut in order and parsed in parallel, and the guessed types are checked."""

from collections.abc import Generator, Iterator, Sequence
from contextlib import closing
from dataclasses import replace
from functools import partial
from operator import call

from csv2wds.errors import Error
from csv2wds.ingest.chunk_parser import ChunkParser, ParseResult
from csv2wds.ingest.chunker import Chunker
from csv2wds.ingest.csv.evidence import Evidence
from csv2wds.ingest.discovery import REQUESTS_AT_ONCE, SourceFile
from csv2wds.ingest.input import Findings, SourceRows, WrongTypeGuess
from csv2wds.ingest.notices import Notices
from csv2wds.ingest.rows import Chunk
from csv2wds.ingest.units import FileUnit
from csv2wds.threads import Pool

_BYTES_AHEAD = 24 << 20  # Text on its way through the pool. With its parsed form it takes several times this in memory.
_SMALL_FILE_BYTES = 1 << 20
_MOST_CHUNKS_PER_PARSE = 512


def read_unit(
    chunker: Chunker, parser: ChunkParser, unit: FileUnit, pool: Pool, findings: Findings, *, settled: bool = False
) -> Generator[SourceRows]:
    """Yield a unit's rows, and unless the types are `settled`, record in `findings` what its cells showed.

    From a cell that contradicts the guessed types on, only evidence is gathered, and then `WrongTypeGuess` is raised.
    So one more reading is always enough.
    """
    guess, evidence = parser, Evidence.merged([parser.inferred.evidence])
    ahead = max(2, min(pool.threads + 1, _BYTES_AHEAD // chunker.size))
    chunks = _chunks(chunker, unit, findings.notices)
    # Each call takes `parser` as it is by then, so that later chunks profit from what earlier ones showed.
    calls = (partial(_parse, parser, group, unit) for group in _grouped(chunks, chunker.size, ahead))
    with closing(chunks), closing(pool.map(call, calls, ahead)) as results:
        for result in results:
            findings.notices.update(result.notices)
            if not settled:
                findings.evidence.update(result.evidence, parser.inferred.always_text)
                if evidence.update(result.evidence, parser.inferred.always_text):
                    parser = parser.with_evidence(evidence)
                if result.guess_in_doubt or parser.inferred != guess.inferred:
                    parser = replace(parser, evidence_only=True)
            if error := result.certain_error if parser.evidence_only else result.error:
                _require_unchanged(unit, result.sources)
                raise Error(error)
            if result.rows and not parser.evidence_only:
                yield result.rows
    if parser.evidence_only and not guess.evidence_only:
        raise WrongTypeGuess


def survey_unit(chunker: Chunker, parser: ChunkParser, unit: FileUnit, pool: Pool) -> Findings:
    findings = Findings()
    list(read_unit(chunker, replace(parser, evidence_only=True), unit, pool, findings))
    return findings


def survey_chunks(parser: ChunkParser, chunks: Sequence[Chunk], size: int) -> list[Evidence]:
    """Return the evidence of a sample. Its chunks are parsed together, since most of the cost is for each column."""
    sampler = replace(parser, evidence_only=True)
    return [sampler.parse(group).evidence for group in _grouped(iter(chunks), size, 0)]


def _parse(parser: ChunkParser, chunks: Sequence[Chunk], unit: FileUnit) -> ParseResult:
    try:
        return parser.parse(chunks)
    except Error:
        _require_unchanged(unit, {chunk.source for chunk in chunks})
        raise


def _require_unchanged(unit: FileUnit, indices: set[int]) -> None:
    """Call this before blaming rows of these sources: the fault may be where two versions of a file meet."""
    for source in (unit.sources[index - unit.first] for index in sorted(indices)):
        if unit.span or not _is_small(source):
            source.require_unchanged()


def _chunks(chunker: Chunker, unit: FileUnit, notices: Notices) -> Generator[Chunk]:
    if unit.span:
        yield from _of_one_version(
            unit.sources[0], chunker.span_chunks(unit.first, unit.sources[0], unit.span, notices)
        )
        return
    with Pool(REQUESTS_AT_ONCE) as requests:
        # A small remote file costs a round trip and little else, so many are fetched at once.
        map_sources = requests.map if any(source.store.high_latency for source in unit.sources) else map
        for index, content in enumerate(map_sources(_read_if_small, unit.sources)):
            chunks = chunker.chunks(unit.first + index, unit.sources[index], notices, content)
            yield from _of_one_version(unit.sources[index], chunks) if content is None else chunks


def _of_one_version(source: SourceFile, chunks: Iterator[Chunk]) -> Iterator[Chunk]:
    """Pass on the chunks that are being read from a source, and raise at their end if it has changed."""
    if not source.store.high_latency:  # This only fails sooner.
        source.require_unchanged()
    with source.blaming_changes():
        yield from chunks
    source.require_unchanged()


def _is_small(source: SourceFile) -> bool:
    return source.size is not None and source.size <= _SMALL_FILE_BYTES and source.format != "parquet"


def _read_if_small(source: SourceFile) -> bytes | None:
    if not _is_small(source):
        return None
    with source.blaming_changes(), source.store.open_listed(source.entry) as stream:
        content = stream.read()
    if not source.store.replaces_whole:
        source.require_unchanged()
    return content


def _grouped(chunks: Iterator[Chunk], size: int, ahead: int) -> Iterator[list[Chunk]]:
    """Group small chunks, since a parse costs a tenth of a millisecond however little it reads."""
    group: list[Chunk] = []
    total = 0
    try:
        for chunk in chunks:
            if group and not _can_parse_together(group[-1], chunk):
                yield group
                group, total = [], 0
            group.append(chunk)
            total += max(chunk.size, chunk.line_count * chunk.table.width // 4)  # Short rows may be filled.
            if 4 * total >= 3 * size or len(group) == _MOST_CHUNKS_PER_PARSE:
                yield group
                # After a huge row, empty groups fill the queue, to keep memory bounded.
                yield from [[]] * min(ahead, total // size - 2)
                group, total = [], 0
    except Error:
        yield group  # It comes first in the input, and so must any error in it.
        raise
    yield group


def _can_parse_together(a: Chunk, b: Chunk) -> bool:
    if a.table.format != "csv" or not (a.table is b.table or a.table == b.table):
        return False
    return a.partitions == b.partitions or [key for key, _ in a.partitions] == [key for key, _ in b.partitions]
