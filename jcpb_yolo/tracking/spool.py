"""The sightings of the objects that are under way. They wait on disk, since a car may be parked for an hour."""

import sqlite3

import numpy as np

# A row: frame number, time, a box's five numbers, and the two of its `outward`.
FRAME, TIME, BOX, OUTWARD = 0, 1, slice(2, 7), slice(7, 9)
_COLUMNS = 9
_MOST_WAITING = 1 << 16  # rows


class Spool:
    def __init__(self) -> None:
        self._database = sqlite3.connect("", check_same_thread=False)  # a temporary file
        self._database.executescript("CREATE TABLE parts (key INTEGER, rows BLOB); CREATE INDEX by_key ON parts (key)")
        self._keys = np.empty(_MOST_WAITING, int)
        self._rows = np.empty((_MOST_WAITING, _COLUMNS))
        self._count = 0

    def add(self, keys: np.ndarray, rows: np.ndarray) -> None:
        if self._count + len(keys) > _MOST_WAITING:
            self._store(np.append(self._keys[: self._count], keys), np.concatenate([self._rows[: self._count], rows]))
            self._count = 0
            return
        self._keys[self._count : self._count + len(keys)] = keys
        self._rows[self._count : self._count + len(keys)] = rows
        self._count += len(keys)

    def pop(self, key: int) -> np.ndarray:
        """An object's rows, in the order of time."""
        stored = self._database.execute("SELECT rows FROM parts WHERE key = ? ORDER BY rowid", [key]).fetchall()
        self._database.execute("DELETE FROM parts WHERE key = ?", [key])
        waiting = np.flatnonzero(self._keys[: self._count] == key)
        self._keys[waiting] = 0
        return np.concatenate([*(np.frombuffer(part).reshape(-1, _COLUMNS) for (part,) in stored), self._rows[waiting]])

    def close(self) -> None:
        self._database.close()

    def _store(self, keys: np.ndarray, rows: np.ndarray) -> None:
        order = keys.argsort(kind="stable")
        owners, starts = np.unique(keys[order], return_index=True)
        parts = zip(owners.tolist(), np.split(rows[order], starts[1:]), strict=True)
        with self._database:
            self._database.executemany("INSERT INTO parts VALUES (?, ?)", ((k, own.tobytes()) for k, own in parts if k))
