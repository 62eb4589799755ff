"""The user's folder, and the store for everything that hetsim keeps there between commands."""

import hashlib
import os
import shutil
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Generic, TypeVar

import msgspec
import platformdirs

from hetsim.core.errors import HetsimError, InputError, NewerFormatError
from hetsim.core.files import is_file, read_bytes, read_record, write_file, write_record

Record = TypeVar("Record", bound=msgspec.Struct)


def user_folder() -> Path:
    """Where the user's calibrations, measurements and caches are kept."""
    return Path(os.environ.get("HETSIM_HOME") or platformdirs.user_data_dir("hetsim"))


def digest(*parts: object) -> str:
    """A short hash for use as a key. Each part must have the same `repr` in every process."""
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:16]


@dataclass(frozen=True)
class Store(Generic[Record]):
    """Records of one type, each in a file that is named after its key.

    Every write is atomic, so processes can share a store without locking it.

    By default a store is a cache, which only saves time: a damaged file counts as missing, and a
    full or read-only disk is ignored. Measurements change answers and cannot be computed again, so
    a store of `measurements` reports both faults instead.
    """

    name: str  # of its folder, relative to the user's folder
    schema: type[Record]
    measurements: bool = False
    binary: bool = False  # MessagePack instead of JSON, for records that hold arrays or NaN

    @property
    def folder(self) -> Path:
        return user_folder() / self.name

    def path(self, key: str) -> Path:
        return self.folder / (key if self.binary else f"{key}.json")

    def get(self, key: str) -> Record | None:
        """The record that is stored under `key`, if there is one."""
        if not is_file(path := self.path(key)):
            return None
        try:
            if self.binary:
                return msgspec.msgpack.decode(read_bytes(path), type=self.schema)
            return read_record(path, self.schema)
        except (InputError, msgspec.DecodeError) as error:
            if not self.measurements:
                return None
            if isinstance(error, NewerFormatError):
                raise
            raise InputError(f"{error}; delete this file, and measure again") from None

    def put(self, key: str, record: Record) -> None:
        """Store `record` under `key`, replacing any earlier one."""
        try:
            if self.binary:
                write_file(self.path(key), msgspec.msgpack.encode(record))
            else:
                write_record(self.path(key), record)
        except HetsimError:
            if self.measurements:
                raise

    def find(self, pattern: str) -> Iterator[tuple[Path, Record]]:
        """The records whose keys match a glob `pattern`, with their files, oldest first."""
        files = filter(is_file, self.folder.glob(self.path(pattern).name))
        for path in sorted(files, key=lambda path: (path.stat().st_mtime, path.name)):
            if (record := self.get(path.name.removesuffix(".json"))) is not None:
                yield path, record

    def clear(self) -> None:
        """Delete the store's folder and all of its records."""
        shutil.rmtree(self.folder, ignore_errors=True)


@contextmanager
def exclusively(lock: Path, refusal: str) -> Iterator[None]:
    """Hold the file `lock`, or raise `HetsimError(refusal)` if another process holds it.

    SQLite's locks work on every platform, and are released when their process ends, even if it is
    killed. If the file cannot be created, the work goes ahead without a lock, because it may be
    writing its own files to another folder.
    """
    import sqlite3  # slow to import, and no prediction needs it

    with ExitStack() as stack:
        try:
            lock.parent.mkdir(parents=True, exist_ok=True)
            database = stack.enter_context(closing(sqlite3.connect(lock, timeout=0)))
            database.execute("PRAGMA journal_mode = OFF")
            database.execute("BEGIN EXCLUSIVE")
        except (OSError, sqlite3.Error) as error:
            if getattr(error, "sqlite_errorcode", None) == sqlite3.SQLITE_BUSY:
                raise HetsimError(refusal) from None
        yield
