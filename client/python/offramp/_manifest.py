"""Reads an output's manifest, as docs/format.md defines it, and works out the series."""

import json
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple

from ._errors import ArgumentError, NotFoundError, StorageError, UnsupportedError

FORMAT = 1
_SUFFIX = ".manifest.jsonl"
_WORTH = {"durable": 2, "partial": 1}


class ListedFile(NamedTuple):
    name: str
    """Relative to the directory of the step's file."""
    size_bytes: int
    crc32: int


@dataclass(frozen=True)
class Record:
    """What became of one step."""

    number: int
    time: float
    """NaN if the step's time was not finite."""
    state: str
    """durable, partial, skipped or failed."""
    reason: str | None
    run: str
    file: str | None
    size_bytes: int | None
    crc32: int | None
    parts: tuple[ListedFile, ...] = field(repr=False, hash=False)
    """The files that hold a per-node step's arrays. `file` is then their index."""
    _line: bytes = field(repr=False)
    _offset: int = field(repr=False)
    directory: str | None = None
    """The folder in the fallback that has the file, if it is not beside the manifest."""
    _source: "Snapshot | None" = field(default=None, repr=False)
    """That folder's manifest, if the record was read there."""


@dataclass(frozen=True)
class Snapshot:
    """A manifest as far as it had been written when it was read."""

    path: Path
    size_bytes: int

    def fate(self, record: Record) -> str | None:
        """What has ended a record since: "remove", "supersede" or "replace". None if nothing."""
        if record._source and (
            fate := record._source.fate(replace(record, directory=None, _source=None))
        ):
            return fate
        try:
            with self.path.open("rb") as manifest:
                manifest.seek(record._offset)
                if not record._source and manifest.read(len(record._line)) != record._line:
                    return "replace"
                manifest.seek(self.size_bytes)
                news = manifest.read()
        except OSError as error:
            raise StorageError(f"cannot read {self.path}: {error.strerror}") from error
        # A running job adds many lines, and nearly all are about other files.
        name = json.dumps(record.file, ensure_ascii=False).encode()
        if name in news or b"\\u" in news or b'"supersede"' in news:
            for _, _, entry in _entries(news, self.path, self.size_bytes):
                if _ends(entry, record):
                    return str(entry["event"])
        return None


def find_manifest(directory: Path, output: str | None) -> Path:
    """The manifest of the named output, or of the directory's only one."""
    try:
        names = [path.name for path in directory.iterdir()]
    except (FileNotFoundError, NotADirectoryError) as error:
        raise NotFoundError(f"{directory} is not a directory: {error.strerror}") from None
    except OSError as error:
        raise StorageError(f"cannot list {directory}: {error.strerror}") from error
    outputs = sorted(name.removesuffix(_SUFFIX) for name in names if name.endswith(_SUFFIX))
    listed = ", ".join(map(repr, outputs))
    if not outputs:
        raise NotFoundError(f"{directory} holds no output: it has no file *{_SUFFIX}")
    if output is None and len(outputs) > 1:
        raise ArgumentError(f"{directory} holds the outputs {listed}: choose one with output=")
    if output is not None and output not in outputs:
        raise NotFoundError(f"{directory} has no output {output!r}; it has {listed}")
    return directory / f"{output or outputs[0]}{_SUFFIX}"


def output_of(manifest: Path) -> str:
    return manifest.name.removesuffix(_SUFFIX)


class _Reading(NamedTuple):
    snapshot: Snapshot
    records: list[Record]
    fallback: dict[str, Any] | None
    """The record of a fallback whose own records this manifest has yet to take over."""
    lowest_from: int | None


def read_series(path: Path) -> tuple[Snapshot, list[Record]]:
    """The record that counts for each step, in the order of the steps."""
    snapshot, records, fallback, _ = _read(path)
    if fallback:
        records = _with_fallback(records, fallback["run"], Path(fallback["directory"]) / path.name)
    series: dict[int, Record] = {}
    for record in records:
        earlier = series.get(record.number)
        if earlier is None or earlier.state != "durable" or record.state == "durable":
            series[record.number] = record
    return snapshot, [series[number] for number in sorted(series)]


def _with_fallback(records: list[Record], run: str, path: Path) -> list[Record]:
    """Where both have a record of a step, the better outcome counts, and else the first's."""
    try:
        other = _read(path)
    except StorageError as error:
        if isinstance(error.__cause__, FileNotFoundError):  # the run has had no need of it
            return records
        raise
    if other.lowest_from is not None:
        records = [each for each in records if each.run == run or each.number < other.lowest_from]
    worth = {each.number: _WORTH.get(each.state, 0) for each in records if each.run == run}
    return records + [
        replace(each, directory=str(path.parent), _source=other.snapshot)
        for each in other.records
        if _WORTH.get(each.state, 0) > worth.get(each.number, -1)
    ]


def _read(path: Path) -> _Reading:
    try:
        content = path.read_bytes()
    except OSError as error:
        raise StorageError(f"cannot read {path}: {error.strerror}") from error

    records: dict[int, Record] = {}
    offsets_by_file: dict[str | None, list[int]] = {}
    size_bytes = 0
    fallback = None
    froms = []
    for offset, line, entry in _entries(content, path, 0):
        size_bytes = offset + len(line) + 1
        if entry["event"] == "step":
            records[offset] = _record(entry, line, offset)
            if "directory" not in entry:
                offsets_by_file.setdefault(entry.get("file"), []).append(offset)
        elif entry["event"] == "fallback":
            fallback = entry
        elif entry["event"] == "fallback_end" and fallback and fallback["run"] == entry.get("run"):
            fallback = None
        elif entry["event"] == "supersede":
            if entry.get("from") is not None:
                froms.append(entry["from"])
            records = {at: record for at, record in records.items() if not _ends(entry, record)}
        elif entry["event"] == "remove":
            # There may be one of these for every step, so it must not cost a pass over them all.
            for name in entry["files"]:
                for at in offsets_by_file.pop(name, ()):
                    records.pop(at, None)
    return _Reading(
        Snapshot(path, size_bytes), list(records.values()), fallback, min(froms, default=None)
    )


def _ends(entry: dict[str, Any], record: Record) -> bool:
    if entry["event"] not in ("supersede", "remove"):
        return False
    if record.directory is None and record.file in entry["files"]:
        return True
    first = entry.get("from") if entry["event"] == "supersede" else None
    return first is not None and record.run != entry["run"] and record.number >= first


def _entries(content: bytes, path: Path, offset: int) -> Iterator[tuple[int, bytes, Any]]:
    """Each whole line that no `torn` record takes back, checked, with its offset."""
    *lines, unfinished = content.split(b"\n")
    kept: list[tuple[int, bytes, Any]] = []
    for line in lines:
        entry = _parse(line, path)
        if entry is not None and entry.get("event") == "torn":
            del kept[-1:]
            # The mending of a cut line may itself have been cut, any number of times.
            while kept and kept[-1][2] is None:
                kept.pop()
        kept.append((offset, line, entry))
        offset += len(line) + 1
    # The unfinished line may be the `torn` record that accounts for these.
    while unfinished and kept and kept[-1][2] is None:
        kept.pop()

    for start, line, entry in kept:
        fault = "is not a JSON object" if entry is None else _fault(entry)
        if fault:
            raise StorageError(f"{path} is damaged: the line at byte {start} {fault}")
        if "files" in entry and entry["event"] in ("supersede", "remove"):
            entry["files"] = frozenset(entry["files"])
        yield start, line, entry


def _parse(line: bytes, path: Path) -> dict[str, Any] | None:
    try:
        entry = json.loads(line)
    except (ValueError, RecursionError):
        return None
    if not isinstance(entry, dict):
        return None
    if isinstance(entry.get("format"), int) and entry["format"] > FORMAT:
        raise UnsupportedError(
            f"{path} has manifest format {entry['format']}, and this version of offramp reads up "
            f"to format {FORMAT}: use a newer one"
        )
    return entry


def _fault(entry: dict[str, Any]) -> str | None:
    wanted: dict[str, type | tuple[type, ...]] = {"format": int, "event": str}
    event = entry.get("event")
    if event == "step":
        wanted |= {"run": str, "step": int, "state": str, "time": (int, float, type(None))}
        if "file" in entry or entry.get("state") == "durable":
            wanted |= {"file": str, "bytes": int, "crc32": str}
        if "parts" in entry:
            wanted |= {"folder": str, "parts": list}
        if "directory" in entry:
            wanted |= {"directory": str}
    elif event == "fallback":
        wanted |= {"run": str, "directory": str}
    elif event in ("supersede", "remove"):
        wanted |= {"run": str, "files": list, "from": (int, type(None))}
    for key, kind in wanted.items():
        if not isinstance(entry.get(key), kind):
            return f"has no valid {key!r}"
    if event == "step" and isinstance(entry.get("time"), int) and entry["time"].bit_length() > 1023:
        return "has no valid 'time'"
    if "files" in wanted and not all(isinstance(name, str) for name in entry["files"]):
        return "has no valid 'files'"
    if any("/" in entry[key] or "\0" in entry[key] for key in ("file", "folder") if key in wanted):
        return "names a file outside its directory"
    if "directory" in wanted and (entry["directory"][:1] != "/" or "\0" in entry["directory"]):
        return "has no valid 'directory'"
    if "file" in wanted and not _is_crc32(entry["crc32"]):
        return "has no valid 'crc32'"
    if "parts" in wanted and not all(map(_is_part, entry["parts"])):
        return "has no valid 'parts'"
    return None


def _is_crc32(text: Any) -> bool:
    return isinstance(text, str) and text != "" and not text.lower().strip("0123456789abcdef")


def _is_part(part: Any) -> bool:
    return (
        isinstance(part, dict)
        and isinstance(part.get("bytes"), int)
        and _is_crc32(part.get("crc32"))
    )


def _record(entry: dict[str, Any], line: bytes, offset: int) -> Record:
    has_file = "file" in entry
    return Record(
        number=entry["step"],
        time=float("nan" if entry.get("time") is None else entry["time"]),
        state=entry["state"],
        reason=entry.get("reason"),
        run=entry["run"],
        file=entry.get("file"),
        size_bytes=entry["bytes"] if has_file else None,
        crc32=int(entry["crc32"], 16) if has_file else None,
        parts=tuple(
            ListedFile(f"{entry['folder']}/part-{number}.h5", part["bytes"], int(part["crc32"], 16))
            for number, part in enumerate(entry.get("parts", ()))
        ),
        _line=line,
        _offset=offset,
        directory=entry.get("directory"),
    )
