"""Which allocations hold each buffer's current data, and the transfers that keep steps supplied.

Data moves only when a step needs it somewhere else, and always by way of the host. That one rule
makes uploads, downloads, halo exchanges and broadcasts, and keeps slices resident in between.
"""

from collections.abc import Hashable, Iterable, Sequence
from itertools import takewhile

from hetsim.core.errors import InputError
from hetsim.core.plan import Allocation, Copy, Direction, Map, Piece, Region
from hetsim.strategies import partition
from hetsim.strategies.allocations import Storage, extent, region
from hetsim.strategies.issue_order import Schedule
from hetsim.strategies.partition import Part, Range, Ranges

Need = tuple[Part, Allocation, Range]


def _halo_label(buffer: str, part: Part) -> str:
    return f"{buffer} halo {part.index}"


class Residency:
    """Follows the data through a plan as it is written."""

    def __init__(self, storage: Storage, schedule: Schedule) -> None:
        self._storage, self._schedule = storage, schedule
        self._buffers = storage.workload.buffers
        self._valid: dict[str, dict[str, Ranges]] = {name: {} for name in self._buffers}
        self._owner: dict[str, Part] = {}
        self._written: set[str] = set()
        self._held: set[str] = set()
        self._uploading: set[str] = set()
        self._halo_uploads: dict[str, set[int]] = {}  # by buffer, the parts with one under way

    def holds_data(self, buffer: str) -> bool:
        return self._buffers[buffer].is_input or buffer in self._written

    def supply(self, needs: Sequence[tuple[Part, Allocation]]) -> None:
        """Make each allocation current before its part reads it."""
        missing: list[Need] = []
        for part, allocation in {a.name: (self._filler(p, a), a) for p, a in needs}.values():
            buffer = allocation.buffer
            self._start(part, allocation)
            wide = self._buffers[buffer].halo or buffer not in self._written
            wanted = self._storage.indices(buffer, part.seen if wide else part.owned)
            for gap in partition.without([wanted], self._valid[buffer].get(allocation.name, ())):
                missing.append((part, allocation, gap))
        wanted_by_buffer: dict[str, list[Range]] = {}
        for _, allocation, gap in missing:
            wanted_by_buffer.setdefault(allocation.buffer, []).append(gap)
        fetched = [self._fetch(b, partition.union(gaps)) for b, gaps in wanted_by_buffer.items()]
        if any(fetched):
            self.wait()
        self._schedule.stage += 1
        for part, allocation, gap in missing:
            home = self._storage.home(allocation.buffer)
            self.release(part, allocation)
            owned = self._storage.indices(allocation.buffer, part.owned)
            has_halo = gap[0] < owned[0] or gap[1] > owned[1]
            if has_halo and self._buffers[allocation.buffer].role != "in":
                self._halo_uploads.setdefault(allocation.buffer, set()).add(part.index)
            self.copy(part, "h2d", region(home, gap), region(allocation, gap))
            self._add(allocation, [gap])
            self._owner.setdefault(allocation.name, part)
            self._uploading.add(allocation.buffer)

    def release(self, part: Part, allocation: Allocation) -> None:
        """Hand a mapped allocation to the device, if the host has it."""
        if allocation.name in self._held:
            self._held.remove(allocation.name)
            self._map(self._filler(part, allocation), allocation, release=True)

    def wrote(self, buffer: str, writers: Iterable[tuple[Part, Allocation]]) -> None:
        """From now on, only what these parts own of `buffer` is current."""
        self._written.add(buffer)
        self._valid[buffer] = {}
        for part, allocation in writers:
            self._owner[allocation.name] = part
            self._add(allocation, [self._storage.indices(buffer, part.owned)])

    def bring_home(self, reads: Iterable[str], writes: Iterable[str]) -> None:
        """Queue what the host needs before it touches these buffers; it must then `wait`."""
        whole = self._storage.division.whole
        for buffer in reads:
            home = self._storage.home(buffer)
            self._start(whole, home)
            self._fetch(buffer, (extent(home),))
        for buffer in (*reads, *writes):
            self._hold(whole, self._storage.home(buffer))

    def results(self) -> tuple[Piece, ...]:
        """Queue what makes every output readable on the host, and say where it will be."""
        pieces = []
        for buffer in (name for name, declared in self._buffers.items() if declared.is_output):
            if not self.holds_data(buffer):
                raise InputError(f"buffers.{buffer} is an output, but no step writes it")
            left: Ranges = (self._storage.indices(buffer, self._storage.division.whole.owned),)
            for name, valid in self._valid[buffer].items():
                allocation = self._storage.allocations[name]
                if allocation.place == "mapped" and (here := partition.common(left, valid)):
                    self._hold(self._owner[name], allocation)
                    pieces += [Piece(name, *indices) for indices in here]
                    left = partition.without(left, here)
            if left:
                self._fetch(buffer, left)
                pieces += [Piece(self._storage.home(buffer).name, *indices) for indices in left]
        return tuple(pieces)

    def copy(
        self,
        part: Part,
        direction: Direction,
        source: Region,
        target: Region,
        behind: Sequence[Part] = (),
    ) -> None:
        """Queue a transfer, which waits for the halo uploads of the parts that it is `behind`."""
        allocations = self._storage.allocations
        ends = allocations[source.allocation], allocations[target.allocation]
        command = Copy(
            name=ends[1].buffer,
            bytes=source.length * source.rows,
            direction=direction,
            pageable="pageable" in (ends[0].place, ends[1].place),
            source=source,
            target=target,
        )
        uses, shares = (source.allocation,), self.shared(ends[1])
        if direction == "h2d" and part.index in self._halo_uploads.get(ends[1].buffer, ()):
            shares = (_halo_label(ends[1].buffer, part),)
        labels = tuple([_halo_label(ends[1].buffer, reader) for reader in behind])
        self._schedule.add(part, command, (*uses, *labels), shares, behind)

    def wait(self) -> None:
        self._schedule.wait()
        self._uploading.clear()
        self._halo_uploads.clear()

    def finish_uploads(self, buffer: str) -> None:
        """Wait if a queue may still be reading the host's copy of `buffer`."""
        if buffer in self._uploading:
            self.wait()

    def shared(self, *allocations: Allocation) -> tuple[str, ...]:
        """The names of those allocations that parts in other queues may use."""
        if len(self._storage.division.parts) == 1:
            return ()
        return tuple([a.name for a in allocations if a.name == f"{a.buffer}@{a.device}"])

    def state(self) -> Hashable:
        """Everything that decides which transfers later steps need."""
        valid = frozenset(item for holders in self._valid.values() for item in holders.items())
        halos = frozenset((name, *sorted(parts)) for name, parts in self._halo_uploads.items())
        return valid, halos, *map(frozenset, (self._written, self._held, self._uploading))

    def _filler(self, part: Part, allocation: Allocation) -> Part:
        lone = part is self._storage.division.whole
        return self._storage.first_on(part) if not lone and self.shared(allocation) else part

    def _start(self, part: Part, allocation: Allocation) -> None:
        """An input that nothing has changed is in host memory before the clock starts."""
        buffer = allocation.buffer
        if not self.holds_data(buffer):
            raise InputError(f"reads '{buffer}' before any step writes it")
        there = allocation.place != "device" or self._storage.resident
        if there and buffer not in self._written and allocation.name not in self._valid[buffer]:
            self._storage.preload(allocation)
            self._owner[allocation.name] = part
            self._add(allocation, [extent(allocation)])
            if allocation.place == "mapped":
                self._held.add(allocation.name)

    def _fetch(self, buffer: str, wanted: Ranges) -> bool:
        """Queue the downloads that make `wanted` current on the host; true if there are any."""
        division, home = self._storage.division, self._storage.home(buffer)
        self._start(division.whole, home)
        gaps = partition.without(wanted, self._valid[buffer].get(home.name, ()))
        if not gaps:
            return False
        # A download overwrites what neighbours upload as their halos. An event orders the two on
        # one device; across devices, only the host can.
        uploading = {division.parts[index].device for index in self._halo_uploads.get(buffer, ())}
        holders = (
            name for name, valid in self._valid[buffer].items() if partition.common(valid, gaps)
        )
        if uploading and len(uploading | {self._owner[name].device for name in holders}) > 1:
            self.wait()
        self._schedule.stage += 1
        left = gaps
        for name, valid in list(self._valid[buffer].items()):
            if not (here := partition.common(valid, left)):
                continue
            holder, owner = self._storage.allocations[name], self._owner[name]
            behind = self._halo_readers(buffer, owner)
            for indices in here:
                self.copy(owner, "d2h", region(holder, indices), region(home, indices), behind)
            left = partition.without(left, here)
        self._add(home, gaps)
        return True

    def _halo_readers(self, buffer: str, owner: Part) -> list[Part]:
        """The other parts that may still be uploading some of what `owner` owns of `buffer`."""
        parts, uploading = self._storage.division.parts, self._halo_uploads.get(buffer, ())
        if not uploading:
            return []
        before = takewhile(lambda part: part.seen[1] > owner.owned[0], parts[: owner.index][::-1])
        after = takewhile(lambda part: part.seen[0] < owner.owned[1], parts[owner.index + 1 :])
        return [part for part in (*before, *after) if part.index in uploading]

    def _hold(self, part: Part, allocation: Allocation) -> None:
        if allocation.place == "mapped" and allocation.name not in self._held:
            self._held.add(allocation.name)
            self._schedule.stage += 1
            self._map(part, allocation, release=False)

    def _map(self, part: Part, allocation: Allocation, release: bool) -> None:
        name = f"{'unmap' if release else 'map'} {allocation.buffer}"
        command = Map(
            name=name, bytes=allocation.bytes, release=release, allocation=allocation.name
        )
        self._schedule.add(part, command, shares=self.shared(allocation))

    def _add(self, allocation: Allocation, indices: Iterable[Range]) -> None:
        holders = self._valid[allocation.buffer]
        holders[allocation.name] = partition.union([*holders.get(allocation.name, ()), *indices])
