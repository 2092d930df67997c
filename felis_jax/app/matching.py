"""Which rows of an input a record already has, whatever their files and places now are."""

from collections.abc import Mapping
from itertools import groupby

from felis_jax.app.model.record import Record

__all__ = ["Matcher"]

_WHOLE, _PART = 0, 1
_CANDIDATES = 8  # rows that are tried for each image; only a frozen camera's is in more


def _key(contents: Mapping[str, bytes]) -> bytes:
    return b"".join(content + camera.encode() for camera, content in sorted(contents.items()))


class Matcher:
    """For one pass over an input. Each recorded row is matched once, so repeats are counted."""

    def __init__(self, record: Record) -> None:
        self._record, self._db = record, record.db
        self._db.executescript(
            """
            DROP TABLE IF EXISTS temp.unmatched;
            CREATE TEMP TABLE unmatched (kind, key, row, PRIMARY KEY (kind, key, row))
                WITHOUT ROWID;
            CREATE INDEX temp.by_row ON unmatched (row);
            """
        )
        known = "SELECT row, camera, content FROM images WHERE content NOT NULL ORDER BY row"
        for row, images in groupby(self._db.execute(known), lambda line: line[0]):
            contents = {camera: content for _, camera, content in images}
            keys = [(_WHOLE, _key(contents), row)]
            if len(contents) > 1:
                keys += [(_PART, _key({c: x}), row) for c, x in contents.items()]
            self._db.executemany("INSERT INTO unmatched VALUES (?, ?, ?)", keys)

    def claim(self, contents: Mapping[str, bytes]) -> int | None:
        """The first unmatched row that has these images, by camera; else one that has some.

        Such a row must not have another image for any of the cameras.
        """
        rows = self._rows(_WHOLE, contents) or self._overlapping(contents)
        if not rows:
            return None
        self._db.execute("DELETE FROM unmatched WHERE row = ?", (rows[0],))
        return rows[0]

    def _rows(self, kind: int, contents: Mapping[str, bytes]) -> list[int]:
        query = "SELECT row FROM unmatched WHERE kind = ? AND key = ? ORDER BY row LIMIT ?"
        return [row for (row,) in self._db.execute(query, (kind, _key(contents), _CANDIDATES))]

    def _overlapping(self, contents: Mapping[str, bytes]) -> list[int]:
        def agrees(row: int) -> bool:
            entries = self._record.images(row)
            return all(contents.get(e.camera, e.content) == e.content for e in entries)

        candidates = {
            row
            for camera, content in contents.items()
            for kind in (_WHOLE, _PART)
            for row in self._rows(kind, {camera: content})
        }
        return sorted(filter(agrees, candidates))
