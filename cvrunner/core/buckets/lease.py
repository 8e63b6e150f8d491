"""Admits one command at a time to a folder in a bucket, whichever machine it runs on.

Leases are numbered objects, and the highest one counts. Only one command can create the next, because the server
refuses to create an object that exists. Its holder rewrites it every few seconds, and empties it at the end.
"""

import secrets
import time
from contextlib import suppress
from threading import Event, Lock, Thread

from cvrunner.core.buckets.client import BucketError, Client, Entry, log

FOLDER = ".cvrunner-lease"
LEASE_SECONDS = 30.0
RENEWALS = 10  # within that time
OUTAGE_SECONDS = 300.0  # for which its holder waits for a server that does not answer


class LeaseTaken(Exception):
    """A live command holds the lease."""


class Lease:
    def __init__(self, url: str) -> None:
        """Takes the lease of the folder at this URL, after waiting out that of a command that has died."""
        self._url, self._folder = url, f"{url}/{FOLDER}"
        self._ended, self._renewing = Event(), Lock()
        self._renewed, self._is_lost = (0.0, 0.0), False
        earlier = _wait_for_end(url)
        self._number = max(earlier, default=0) + 1
        self._create()
        # The last holder may have come back at the last moment, and then it has not yet seen this lease.
        if self._is_lost or _is_renewed(earlier, _leases(url, Client()), self._number - 1):
            Client().write(self._name, b"")
            raise LeaseTaken
        for number in earlier:
            Client().delete(f"{self._folder}/{number}")
        self.client = Client(OUTAGE_SECONDS)
        Thread(target=self._keep, daemon=True).start()

    @property
    def _name(self) -> str:
        return f"{self._folder}/{self._number}"

    def require_held(self) -> None:
        """Refuses if another command has taken the folder, as it may when this one was suspended or cut off."""
        # The first clock stands still while a laptop sleeps, and the second may be set back.
        if max(time.monotonic() - self._renewed[0], time.time() - self._renewed[1]) > LEASE_SECONDS / 2:
            self._renew(self.client)
        if self._is_lost:
            raise BucketError(f"Another command has taken over {self._url}, so this one has stopped writing to it.")

    def release(self) -> None:
        self._ended.set()
        with self._renewing, suppress(BucketError):  # if so, it expires
            if not self._is_lost:
                self.client.write(self._name, b"")

    def _create(self) -> None:
        if not _is_created(self._name):
            raise LeaseTaken
        if _is_created(self._name):
            raise BucketError(
                f"The server of {self._url} ignores conditional writes, so it could not keep two commands apart. "
                "Upgrade it, or choose another --out."
            )
        self._renew(Client())  # which finds a higher number, if this one had been used and deleted meanwhile

    def _keep(self) -> None:
        while not (self._ended.wait(LEASE_SECONDS / RENEWALS) or self._is_lost):
            with suppress(BucketError):  # the next write reports it
                self._renew(Client())

    def _renew(self, client: Client) -> None:
        with self._renewing:
            if self._ended.is_set() or self._is_lost:
                return
            began = time.monotonic(), time.time()
            client.write(self._name, _heartbeat())
            self._is_lost = max(_leases(self._url, client), default=0) != self._number
            self._renewed = began


def is_leased(url: str) -> bool:
    """Returns whether the lease was renewed lately. It only reads, and so it has to trust this machine's clock."""
    leases = _leases(url, Client())
    last = leases[max(leases)] if leases else Entry()
    return bool(last.size and last.modified and time.time() - last.modified.timestamp() < LEASE_SECONDS)


def _wait_for_end(url: str) -> dict[int, Entry]:
    """Returns the leases once the last is released or has stood unchanged for long enough. No clocks are compared."""
    leases = _leases(url, Client())
    began, is_announced = time.monotonic(), False
    while leases and leases[max(leases)].size and (waited := time.monotonic() - began) < LEASE_SECONDS:
        if waited > 2 * LEASE_SECONDS / RENEWALS and not is_announced:
            log.warning(f"The last command in {url} seems to have died. Waiting for its lease to expire.")
            is_announced = True
        time.sleep(LEASE_SECONDS / RENEWALS / 3)
        before, leases = leases, _leases(url, Client())
        if _is_renewed(before, leases, max(leases, default=0)):
            raise LeaseTaken
    return leases


def _is_renewed(before: dict[int, Entry], after: dict[int, Entry], number: int) -> bool:
    now = after.get(number, Entry())
    return bool(now.size) and now.version != before.get(number, Entry()).version


def _leases(url: str, client: Client) -> dict[int, Entry]:
    if not client.entry(f"{url}/{FOLDER}"):
        return {}
    return {int(name): entry for name, entry in client.listing(f"{url}/{FOLDER}").items() if name.isdecimal()}


def _is_created(url: str) -> bool:
    try:
        Client().write(url, _heartbeat(), is_new=True)
    except FileExistsError:
        return False
    return True


def _heartbeat() -> bytes:
    return secrets.token_hex(16).encode()
