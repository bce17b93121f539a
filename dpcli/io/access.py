"""Keeping an output as closed as the files that it came from.

Permissions are handled as POSIX access control lists, of which plain mode bits are the shortest.
Under a longer list the mode's group bits are only a mask, and say nothing about the group.
"""

import os
import stat
import struct
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

# How Linux stores a list: a version, and then the entries, with these tags.
ATTRIBUTE, VERSION, ENTRY = "system.posix_acl_access", struct.pack("<I", 2), struct.Struct("<HHI")
OWNER, USER, OWNING_GROUP, GROUP, MASK, OTHERS = 1, 2, 4, 8, 16, 32

Who = tuple[int, int]  # USER or GROUP with its id, or EVERYONE_ELSE
EVERYONE_ELSE = (OTHERS, 0)


class Entry(NamedTuple):
    tag: int
    rights: int
    id: int = 0

    def who(self, owning_group: int) -> Who | None:
        whom = {OWNING_GROUP: (GROUP, owning_group), OTHERS: EVERYONE_ELSE, OWNER: None, MASK: None}
        return whom.get(self.tag, (self.tag, self.id))


@dataclass(frozen=True, eq=False)
class Origin:
    """A file, folder or pipe that an artifact was made from."""

    status: os.stat_result
    rights: dict[Who, int]
    # A pipe does not say which file it carries, so it is known by its content: SHA-256 digests.
    contents: tuple[str, ...] = ()

    @classmethod
    def of(cls, file: Path | int) -> "Origin":
        status = os.stat(file)  # noqa: PTH116  (it may be a descriptor)
        if not (stat.S_ISREG(status.st_mode) or stat.S_ISDIR(status.st_mode)):
            return cls(status, {EVERYONE_ELSE: 0})
        listed = entries(file)
        mask = next((entry.rights for entry in listed if entry.tag == MASK), 7)
        rights: dict[Who, int] = {}
        for entry in listed:
            if who := entry.who(status.st_gid):
                effective = entry.rights if who == EVERYONE_ELSE else entry.rights & mask
                rights[who] = rights.get(who, 0) | effective
        return cls(status, rights)

    def grants(self, who: Who, named: Collection[Who]) -> int:
        """Return the rights of everyone whom `who` can stand for, in a list that names `named`.

        Memberships are not looked up. Whoever is named here but not there may fall under a wider
        entry, and so limits it.
        """
        granted = 7
        for other, rights in self.rights.items():
            if who not in self.rights or other == who or (other not in named and other[0] < who[0]):
                granted &= rights
        return granted


def entries(file: Path | int) -> list[Entry]:
    with suppress(OSError, AttributeError):  # it has no list, or this is not Linux
        stored = os.getxattr(file, ATTRIBUTE)[len(VERSION) :]
        return [Entry(*fields) for fields in ENTRY.iter_unpack(stored)]
    mode = os.stat(file).st_mode  # noqa: PTH116
    return [
        Entry(OWNER, mode >> 6 & 7),
        Entry(OWNING_GROUP, mode >> 3 & 7),
        Entry(OTHERS, mode & 7),
    ]


def restrict(path: Path, origins: Sequence[Origin], most: list[Entry] | None = None) -> None:
    """Give a file the rights of `most`, by default its own, that all of its origins grant."""
    present, group = entries(path), path.stat().st_gid
    listed = most or present
    named = {who for entry in listed if (who := entry.who(group))}
    kept, used = [], 0
    for entry in listed:
        if who := entry.who(group):
            for origin in origins:
                entry = entry._replace(rights=entry.rights & origin.grants(who, named))
            used |= entry.rights
        kept.append(entry)
    kept = [e._replace(rights=e.rights & used) if e.tag == MASK else e for e in kept]
    if kept == present:
        return
    if any(entry.tag == MASK for entry in kept):
        os.setxattr(path, ATTRIBUTE, VERSION + b"".join(ENTRY.pack(*entry) for entry in kept))
    else:
        path.chmod(kept[0].rights << 6 | kept[1].rights << 3 | kept[2].rights)
