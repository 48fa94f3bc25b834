"""Which user of this machine is at the other end of a loopback connection. Only Linux tells."""

import os
import socket
import struct
import sys
from contextlib import suppress
from ipaddress import ip_address
from pathlib import Path

Address = tuple[str, int]

# These and the two layouts are from sock_diag(7).
_NETLINK_SOCK_DIAG, _SOCK_DIAG_BY_FAMILY, _NLM_F_REQUEST = 4, 20, 1
_ANY = 0xFFFFFFFF
# A header; the family, protocol and states; both ports and addresses; the interface and cookie.
_REQUEST = struct.Struct("=IHH8x BB2xI 4s16s16s 4xII")
# The header's type, both ports, the user and the inode.
_REPLY = struct.Struct("=4xH10x 4x4s44x 12xII")
_V4_MAPPED = bytes(10) + b"\xff\xff"


def owner_of(client: Address, server: Address) -> int | None:
    """The id of the user who opened the client's socket, or None if that cannot be told."""
    for look_up in (_ask_kernel, _search_tables):
        with suppress(OSError, ValueError, struct.error):
            if found := look_up(client, server):
                user, inode = found
                # A socket that was closed has no inode, and is listed as root's.
                return user if inode else None
    return None


def can_tell_owners(host: str) -> bool:
    """Whether this system tells who owns a socket, as tried on a connection to this process."""
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    with (
        socket.create_server((host, 0), family=family) as listener,
        socket.create_connection(server := listener.getsockname()[:2]) as client,
    ):
        return owner_of(client.getsockname()[:2], server) == os.geteuid()


def _ask_kernel(client: Address, server: Address) -> tuple[int, int] | None:
    """The socket's user and inode from sock_diag: one look-up, however many sockets there are."""
    if sys.platform != "linux":
        return None
    source, destination = _packed(client[0]), _packed(server[0])
    family = socket.AF_INET if len(source) == 4 else socket.AF_INET6
    ports = struct.pack("!HH", client[1], server[1])
    header = (_REQUEST.size, _SOCK_DIAG_BY_FAMILY, _NLM_F_REQUEST, family, socket.IPPROTO_TCP, _ANY)
    with socket.socket(socket.AF_NETLINK, socket.SOCK_DGRAM, _NETLINK_SOCK_DIAG) as kernel:
        kernel.send(_REQUEST.pack(*header, ports, source, destination, _ANY, _ANY))
        kind, found_ports, user, inode = _REPLY.unpack_from(kernel.recv(4096, socket.MSG_DONTWAIT))
    # With no such connection, the kernel offers whatever listens on the client's port.
    return (user, inode) if (kind, found_ports) == (_SOCK_DIAG_BY_FAMILY, ports) else None


def _search_tables(client: Address, server: Address) -> tuple[int, int] | None:
    """The socket's user and inode from /proc/net, for kernels and sandboxes without sock_diag."""
    for table, size in (("tcp", 4), ("tcp6", 16)):
        ends = [_as_listed(end, size) for end in (client, server)]
        with Path("/proc/net", table).open() as lines:
            for fields in map(str.split, lines):
                if fields[1:3] == ends:
                    return int(fields[7]), int(fields[9])
    return None


def _as_listed(address: Address, size: int) -> str:
    packed = _packed(address[0])
    words = struct.iter_unpack("=I", _V4_MAPPED + packed if len(packed) < size else packed)
    return "".join(f"{word:08X}" for (word,) in words) + f":{address[1]:04X}"


def _packed(host: str) -> bytes:
    return ip_address(host).packed.removeprefix(_V4_MAPPED)
