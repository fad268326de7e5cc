"""How cards are linked, and what a collective costs on those links.

Rates are the makers' published ones or the user's, in one direction for one card. Nothing is calibrated.
Times are those of a ring, which NCCL uses for large arrays: in a group of n, each card sends n - 1 parts.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Self

from xlab.hlo.sharding.collectives import Collective

#: Assumed, not measured: what NCCL takes to start, and one step of a ring within a node and between nodes.
_START_US, _STEP_US, _NETWORK_STEP_US = 5.0, 1.0, 5.0


@dataclass(frozen=True)
class Topology:
    """Cards fill the nodes in order. Each has a link within its node, and a network adapter.

    `cards` has the card that each device of a program runs on, unless that is the one of its own number.
    """

    name: str
    cards_per_node: int
    link_bytes_per_us: float
    network_bytes_per_us: float
    cards: tuple[int, ...] = ()

    def node(self, device: int) -> int:
        return (self.cards[device] if self.cards else device) // self.cards_per_node

    def changed(self, given: Mapping[str, float], cards: tuple[int, ...]) -> Self:
        """With what `Options.topology` and `Options.device_assignment` say."""
        link = given.get("link_gb_per_s", self.link_bytes_per_us / 1e3)
        network = given.get("network_gb_per_s", self.network_bytes_per_us / 1e3)
        size = int(given.get("cards_per_node", self.cards_per_node))
        name = f"nodes of {size}, with {link:g} GB/s within and {network:g} GB/s between them"
        return replace(
            self,
            name=name if given else self.name,
            cards_per_node=size,
            link_bytes_per_us=link * 1e3,
            network_bytes_per_us=network * 1e3,
            cards=cards,
        )


#: By compute capability, the maker's own eight-card servers. Other cards have no NVLink.
_SERVERS = {
    80: Topology("NVLink 3 and 200 Gb/s InfiniBand", 8, 300e3, 25e3),
    90: Topology("NVLink 4 and 400 Gb/s InfiniBand", 8, 450e3, 50e3),
    100: Topology("NVLink 5 and 400 Gb/s InfiniBand", 8, 900e3, 50e3),
}
_PCIE = Topology("PCIe 4.0 x16 and 100 Gb/s Ethernet", 8, 32e3, 12.5e3)


def usual_topology(compute_capability: int) -> Topology:
    known = _SERVERS.get(compute_capability, _PCIE)
    return replace(known, name=f"{known.name} at their published rates")


def collective_us(collective: Collective, operand_bytes: int, topology: Topology) -> float:
    """`operand_bytes` are one device's. The slowest group sets the time."""
    spans = {(len(x), len(set(map(topology.node, x)))) for x in collective.groups}
    return _START_US + max(
        (_group_us(collective.kind, operand_bytes, *x, topology) for x in spans), default=0
    )


def _group_us(kind: str, size: int, members: int, nodes: int, topology: Topology) -> float:
    link, network = topology.link_bytes_per_us, topology.network_bytes_per_us
    step_us = _NETWORK_STEP_US if nodes > 1 else _STEP_US
    if kind == "collective-permute":
        return step_us + size / (network if nodes > 1 else link)
    if kind == "all-to-all":
        return step_us + size * max((1 - 1 / members) / link, (1 - 1 / nodes) / network)
    # With a ring for each member of a node, every member's adapter carries a share of what leaves it.
    rate = min(link, network * members / nodes) if nodes > 1 else link
    part = size if kind == "all-gather" else size / members
    steps_us = (members - nodes) * _STEP_US + (nodes - 1) * _NETWORK_STEP_US
    return (steps_us + (members - 1) * part / rate) * (2 if kind == "all-reduce" else 1)
