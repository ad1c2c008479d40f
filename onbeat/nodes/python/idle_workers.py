"""The workers that have nothing to do: how many are kept, and for how long."""

import resource
from collections import OrderedDict
from time import monotonic

from onbeat.nodes.python.job import Job, JobChannel
from onbeat.nodes.resources import measure_spare

# So many jobs keep one worker for longer, and with it their imports.
WARM_JOBS = 32
WARM_SECONDS = 15 * 60

_MOST_WORKERS = 1024
_DESCRIPTORS_EACH = 8  # twice what a worker takes, which leaves half for the rest
_FORK_MEGABYTES = 2  # what a worker does not share with its fork server, before it imports anything
_SHARE_OF_MEMORY = 1 / 8


class IdleWorkers:
    def __init__(self) -> None:
        self._sizes: OrderedDict[JobChannel, int] = OrderedDict()  # the latest used is last
        self._free_megabytes = int((measure_spare().total_memory >> 20) * _SHARE_OF_MEMORY)
        descriptors = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
        self._most = _MOST_WORKERS if descriptors < 0 else min(_MOST_WORKERS, descriptors // _DESCRIPTORS_EACH)

    def __len__(self) -> int:
        return len(self._sizes)

    def all(self) -> list[JobChannel]:
        return list(self._sizes)

    def add(self, channel: JobChannel) -> None:
        assert channel.job
        channel.since = monotonic()
        channel.job.idle.append(channel)
        size = self._sizes[channel] = _FORK_MEGABYTES + channel.megabytes
        self._free_megabytes -= size

    def take(self, job: Job) -> JobChannel:
        channel = job.idle.pop()
        self._free_megabytes += self._sizes.pop(channel)
        return channel

    def discard(self, channel: JobChannel) -> None:
        if channel.job and channel in self._sizes:
            channel.job.idle.remove(channel)
            self._free_megabytes += self._sizes.pop(channel)

    def room(self) -> int:
        """For how many more forks."""
        return max(min(self._most - len(self._sizes), self._free_megabytes // _FORK_MEGABYTES), 0)

    def hold(self, names: set[str]) -> set[str]:
        """Count these jobs as just used, and return those that have a worker here."""
        held = set()
        for channel in self.all():
            if (job := channel.job) and job.key.name in names and channel is job.idle[-1]:
                channel.since = monotonic()
                self._sizes.move_to_end(channel)
                held.add(job.key.name)
        return held

    def one_too_many(self) -> JobChannel | None:
        """One worker may stay whatever its size: it was running a moment ago."""
        if len(self._sizes) > self._most or (self._free_megabytes < 0 and len(self._sizes) > 1):
            return next(iter(self._sizes))
        return None

    def expired(self, seconds: float) -> list[JobChannel]:
        now = monotonic()
        latest = [each for each in reversed(self._sizes) if each.job and each is each.job.idle[-1]]
        latest = [each for each in latest if now - each.since < WARM_SECONDS]
        # A worker that has not grown has imported little, and a new fork is as good.
        warm = set(sorted(latest, key=lambda each: not each.megabytes)[:WARM_JOBS])
        return [each for each in self._sizes if each not in warm and now - each.since >= seconds]
