"""One SSH login, with every way in which it fails put in words."""

import asyncio
import getpass
import os
import shlex
import socket
from collections.abc import AsyncIterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import asyncssh
from asyncssh.config import SSHClientConfig

from rdmaconsole.errors import LoginRefused, Unreachable
from rdmaconsole.transport.access import Access
from rdmaconsole.transport.gates import Gates
from rdmaconsole.transport.known_hosts import KeyCheck
from rdmaconsole.transport.prompts import Prompts
from rdmaconsole.transport.ssh_config import SshConfig

LOGIN_LIMIT = 15.0
_DEFAULT_KEYS = ("~/.ssh/id_ed25519", "~/.ssh/id_ecdsa", "~/.ssh/id_rsa")

Connection = asyncssh.SSHClientConnection


class _Observer(asyncssh.SSHClient):
    """Notes what the server offered. Questions come between attempts, where no time limit runs."""

    key: asyncssh.SSHKey | None = None
    takes_password = False

    def validate_host_public_key(self, host: str, addr: str, port: int, key: asyncssh.SSHKey) -> bool:
        self.key = key
        return False

    def password_auth_requested(self) -> None:
        self.takes_password = True

    def kbdint_auth_requested(self) -> Any:
        self.takes_password = True
        return NotImplemented  # asyncssh then answers with the password, if it has one.


class Login:
    def __init__(self, access: Access, files: SshConfig) -> None:
        self._access, self._config_file = access, files.given
        user, self._name, port = access.user, str(access.address), access.port
        try:
            self._paths = files.paths(self._name)
            self.config: Any = SSHClientConfig.load(
                None, self._paths, False, False, False, getpass.getuser(), user or (), self._name, port or ()
            )
        except (ValueError, OSError) as error:
            raise Unreachable(f"cannot work out how to log in: {error}") from None
        self._given: dict[str, Any] = {"username": user or (), "port": port or ()}
        if not self.config.get("Ciphers"):
            self._given["encryption_algs"] = "^aes256-gcm@openssh.com"  # asyncssh's ChaCha20 costs far more a packet.
        self._user = str(user or self.config.get("User") or getpass.getuser())
        self.server = f"{self.config.get('Hostname', self._name)} port {port or self.config.get('Port', 22)}"
        self._seen = _Observer()

    async def run(self, tunnel: Connection | None, check: KeyCheck, prompts: Prompts, gates: Gates) -> Connection:
        # A ProxyCommand most often logs in to a bastion anew for each host, and which one we cannot tell.
        server = "proxy" if self.config.get("ProxyCommand") and not tunnel else (tunnel, self.server)

        async def attempt(**credentials: Any) -> Connection:
            async with gates.turn(server):
                return await self._attempt(check, tunnel=tunnel, **credentials)

        with suppress(asyncssh.PermissionDenied):
            try:
                return await attempt(client_keys=self._key_files())
            except Unreachable:
                if not await self._accept_new_key(check, prompts):
                    raise
            return await attempt(client_keys=self._key_files())
        async for credentials in self._typed_credentials(prompts):
            with suppress(asyncssh.PermissionDenied):
                return await attempt(**credentials)
        raise LoginRefused(
            f"login refused for user {self._user} (permission denied): no key or password was accepted. "
            "Without a terminal, a key that has a passphrase must be in ssh-agent"
        )

    async def _accept_new_key(self, check: KeyCheck, prompts: Prompts) -> bool:
        key = self._seen.key
        if key is None or check.had_entry:
            return False
        question = f"The host key of {self._name} is unknown: {key.get_algorithm()} {key.get_fingerprint()}. Trust it?"
        if not await prompts.agreed(question):
            return False
        check.known.add(check.name, key)
        return True

    async def _typed_credentials(self, prompts: Prompts) -> AsyncIterator[dict[str, Any]]:
        takes_password = self._seen.takes_password
        for path in self._key_files() or (Path(name).expanduser() for name in _DEFAULT_KEYS):
            if _is_encrypted(path):
                async for passphrase in prompts.secrets(str(path), f"Passphrase for {path}"):
                    with suppress(asyncssh.KeyImportError, asyncssh.KeyEncryptionError):
                        keys = await asyncio.to_thread(asyncssh.load_keypairs, path, passphrase)
                        yield {"client_keys": keys, "agent_path": None}
                        break
        if takes_password:
            async for password in prompts.secrets(self._user, f"SSH password for {self._user}@{self._name}"):
                yield {"password": password, "client_keys": None}

    def _key_files(self) -> Any:
        """The IdentityFiles that exist: ssh passes over a missing one, where asyncssh gives up."""
        names = (self._access.key_file, *(self.config.get("IdentityFile") or ()))
        named = [Path(name).expanduser() for name in names if name]
        present = [path for path in named if os.access(path, os.R_OK)]
        if named and not present:
            return None if self.config.get("IdentitiesOnly") else []
        return present or ()

    async def _attempt(self, check: KeyCheck, **arguments: Any) -> Connection:
        limit = self.config.get("ConnectTimeout") or LOGIN_LIMIT
        self._seen = _Observer()
        try:
            async with asyncio.timeout(limit):
                return await asyncssh.connect(
                    self._name,
                    config=self._paths or None,
                    client_factory=lambda: self._seen,
                    known_hosts=check,
                    ignore_encrypted=True,
                    agent_forwarding=False,
                    connect_timeout=None,
                    **self._given,
                    **arguments,
                )
        except TimeoutError:
            raise Unreachable(f"timed out: no SSH login to {self.server} within {limit:g} s") from None
        except asyncssh.PermissionDenied:
            raise
        except asyncssh.Error as error:
            if isinstance(error, asyncssh.HostKeyNotVerifiable) or (check.had_entry and "host key" in error.reason):
                raise check.refusal(shlex.join(["ssh", *self._access.ssh_words(self._config_file)])) from None
            raise Unreachable(f"SSH to {self.server} failed: {error.reason}") from None
        except socket.gaierror as error:
            raise Unreachable(f"cannot resolve the name {self.server.split()[0]}: {error.strerror}") from None
        except (OSError, ValueError) as error:
            code = isinstance(error, OSError) and not error.filename and error.errno
            raise Unreachable(f"cannot connect to {self.server}: {os.strerror(code) if code else error}") from None


def _is_encrypted(path: Path) -> bool:
    try:
        asyncssh.read_private_key(path)
    except (asyncssh.KeyImportError, OSError) as error:
        return "Passphrase" in str(error)
    return False
