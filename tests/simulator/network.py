"""A network of ordered links, which can be slow, cut or reset."""

import asyncio
import itertools
from collections import deque

from tierlog.errors import Unavailable
from tierlog.runtime.network import READ_BYTES_MAX, Refused, join_address, split_address

_RESET = object()
_CONNECT_SECONDS = 3


class Wires:
    """All hosts and the links between them. Frames wait while their path is cut, as in TCP."""

    def __init__(self, world):
        self.world = world
        self.listeners = {}
        self.cuts = []
        """Each is a pair of hosts, or one host that is cut off from all."""
        self.delays = {}
        self.powered_off = set()
        self.ends = {}
        self.ports = itertools.count(40_000)

    def is_cut(self, one, other):
        return any(cut <= {one, other} for cut in self.cuts)

    def cut(self, *hosts):
        self.cuts.append(cut := set(hosts))

        def mend():
            if cut in self.cuts:
                self.cuts.remove(cut)
            self._resume()

        return mend

    def mend_all(self):
        self.cuts.clear()
        self.delays.clear()
        self._resume()

    def reset_links(self, host):
        for end in [end for end in self.ends if end.host == host]:
            end.close()

    def drop_unsent(self, host):
        for end in self.ends:
            if end.peer_host == host:
                end.inbox.clear()

    def process_died(self, process, host, silently):
        """A killed process's host resets its links. One without power says nothing."""
        self.listeners = {at: by for at, by in self.listeners.items() if by.process is not process}
        if silently:
            self.drop_unsent(host)
            self.powered_off.add(host)
        else:
            self.reset_links(host)

    def power_on(self, host):
        if host in self.powered_off:
            self.powered_off.remove(host)
            self.reset_links(host)

    def latency(self, one, other):
        extra = self.delays.get(one, 0) + self.delays.get(other, 0) if self.delays else 0
        return self.world.latency() + extra

    def _resume(self):
        for end in list(self.ends):
            end.pump()


class _End:
    """One side of a link."""

    unsent_bytes = 0
    unfinished = None

    def __init__(self, wires, process, host):
        self.host = host
        self.other = self.receiver = None
        self._wires = wires
        self._process = process
        self._closed = False
        self._paused = False
        self._on_read = None
        self.inbox = deque()
        self._last_arrival = 0.0
        wires.ends[self] = None

    @property
    def peer_host(self):
        return self.other.host

    def send(self, *frames):
        if not self._closed:
            for parts in frames:
                self.other.arrive(b"".join(parts))

    def send_joined(self, frames):
        while frames:
            end = 4 + int.from_bytes(frames[:4])
            self.send([frames[4:end]])
            frames = frames[end:]

    async def drained(self):
        pass

    def on_read(self, callback):
        self._on_read = callback

    def limit_frames(self, bytes_max):
        pass

    def pause_reading(self):
        self._paused = True

    def resume_reading(self):
        self._paused = False
        self.pump()

    def close(self):
        if not self._closed:
            self._lose("closed")
            self.other.arrive(_RESET)

    def arrive(self, frame):
        wires = self._wires
        now = wires.world.loop.now
        at = self._last_arrival = max(
            self._last_arrival, now + wires.latency(self.host, self.peer_host)
        )
        self.inbox.append((at, frame))
        wires.world.loop.call_at(at, self._deliver, context=self._process.context)

    def pump(self):
        if self.inbox:
            self._process.later(self._wires.world.latency(), self._deliver)

    def _deliver(self):
        wires = self._wires
        if wires.cuts and wires.is_cut(self.host, self.peer_host):
            return
        while self._is_readable():
            if self.inbox[0][1] is _RESET:
                self.inbox.popleft()
                self._lose("reset by the peer")
            else:
                self._read()

    def _is_readable(self):
        is_due = self.inbox and self.inbox[0][0] <= self._wires.world.loop.now
        return is_due and not (self._closed or self._paused)

    def _read(self):
        size_bytes = 0
        while self._is_readable() and (frame := self.inbox[0][1]) is not _RESET:
            if size_bytes and size_bytes + len(frame) > READ_BYTES_MAX:
                break
            size_bytes += len(frame)
            self.inbox.popleft()
            self._wires.world.trace_frame(self.host, frame)
            self.receiver.frame_received(memoryview(frame))
        if self._on_read:
            self._on_read()

    def _lose(self, reason):
        self._closed = True
        del self._wires.ends[self]
        self._process.later(0, lambda: self.receiver.link_lost(reason))


class _Listener:
    def __init__(self, wires, process, address, accept):
        self.process = process
        self.port = split_address(address)[1]
        self.accept = accept
        self.accepted = []
        self._wires = wires
        self._address = address

    def close(self):
        self._wires.listeners.pop(self._address, None)
        for end in self.accepted:
            end.close()


class Network:
    """One process's view of the wires."""

    def __init__(self, wires, process, host):
        self._wires = wires
        self._process = process
        self._host = host

    async def listen(self, host, port, accept, frame_bytes_max, tls=None):
        address = join_address(self._host, port or next(self._wires.ports))
        listener = _Listener(self._wires, self._process, address, accept)
        self._wires.listeners[address] = listener
        return listener

    async def connect(self, address, accept, frame_bytes_max):
        wires, host = self._wires, split_address(address)[0]
        await asyncio.sleep(wires.latency(self._host, host))
        if wires.is_cut(self._host, host) or host in wires.powered_off:
            await asyncio.sleep(_CONNECT_SECONDS)
            raise Unavailable(f"cannot connect to {address}: timed out")
        listener = wires.listeners.get(address)
        if listener is None:
            raise Refused(f"cannot connect to {address}: connection refused")
        near, far = _End(wires, self._process, self._host), _End(wires, listener.process, host)
        near.other, far.other = far, near
        listener.accepted.append(far)
        far.receiver = listener.process.context.copy().run(listener.accept, far)
        near.receiver = accept(near)
