"""An SSH server on loopback that runs real commands on this machine."""

import asyncio
import os
from asyncio.subprocess import PIPE
from contextlib import suppress

import asyncssh


class Server(asyncssh.SSHServer):
    def __init__(self, owner):
        self.owner = owner

    def connection_made(self, connection):
        self.owner.connections.append(connection)

    def password_auth_supported(self):
        return self.owner.password is not None

    def validate_password(self, username, password):
        self.owner.tried.append(password)
        return password == self.owner.password

    def kbdint_auth_supported(self):
        return bool(self.owner.code or self.owner.password)

    def get_kbdint_challenge(self, username, lang, submethods):
        return "", "", "", [("Verification code: " if self.owner.code else "Password: ", False)]

    def validate_kbdint_response(self, username, responses):
        self.owner.tried += responses
        return list(responses) == [self.owner.code or self.owner.password]

    def connection_requested(self, host, port, *_origin):
        self.owner.forwards += 1
        return host == "127.0.0.1"


class Sshd:
    """`rewrite` changes each command before the shell gets it."""

    def __init__(self, client_key, *, password=None, code=None, rewrite=lambda command: command, environment=None):
        self.key = asyncssh.generate_private_key("ssh-ed25519")
        self.client_key, self.password, self.rewrite = client_key, password, rewrite
        self.environment = os.environ | (environment or {})
        self.code, self.tried = code, []
        self.connections, self.commands, self.forwards = [], [], 0

    async def start(self):
        self.listener = await asyncssh.create_server(
            lambda: Server(self),
            "127.0.0.1",
            0,
            server_host_keys=[self.key],
            authorized_client_keys=asyncssh.import_authorized_keys(self.client_key.export_public_key().decode()),
            process_factory=self.run,
            encoding=None,
        )
        self.port = self.listener.get_port()
        return self

    async def run(self, channel):
        self.commands.append(channel.command)
        process = await asyncio.create_subprocess_shell(
            self.rewrite(channel.command), stdin=PIPE, stdout=PIPE, env=self.environment
        )

        async def feed():
            with suppress(asyncssh.Error, OSError):
                while data := await channel.stdin.read(1 << 16):
                    process.stdin.write(data)
            process.stdin.close()

        feeder = asyncio.create_task(feed())
        try:
            while data := await process.stdout.read(1 << 16):
                channel.stdout.write(data)
                await channel.stdout.drain()
        except (asyncssh.Error, OSError):
            process._transport.close()
        channel.exit(await process.wait() & 0xFF)
        feeder.cancel()


class Site:
    """Servers, and the ssh_config and known_hosts that lead to them."""

    def __init__(self, folder):
        self.folder, self.servers = folder, []
        self.config, self.known_hosts, self.key_file = folder / "config", folder / "known_hosts", folder / "id"
        self.key = asyncssh.generate_private_key("ssh-ed25519")
        self.key.write_private_key(self.key_file)
        self.key_file.chmod(0o600)
        self.config.write_text("")
        self.known_hosts.write_text("")

    def name(self, name, port, *options):
        defaults = ("HostName 127.0.0.1", f"IdentityFile {self.key_file}", f"UserKnownHostsFile {self.known_hosts}")
        with self.config.open("a") as config:
            config.write("\n  ".join([f"Host {name}", f"Port {port}", *options, *defaults]) + "\n")

    def trust(self, port, key):
        with self.known_hosts.open("a") as known:
            known.write(f"[127.0.0.1]:{port} {key.export_public_key().decode()}")

    async def add(self, name, *options, trusted=True, client_key=None, **settings):
        server = await Sshd(client_key or self.key, **settings).start()
        self.servers.append(server)
        self.name(name, server.port, *options)
        if trusted:
            self.trust(server.port, server.key)
        return server

    def close(self):
        for server in self.servers:
            server.listener.close()
