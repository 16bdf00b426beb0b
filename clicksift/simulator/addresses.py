"""Client addresses and cookies, as deterministic functions of a person's id.

Every address is in a range reserved for documentation or benchmarks.
"""

SHARED_ADDRESS_RATE = 0.03
SHARED_ADDRESS_GROUP_SIZE = 150
"""People who share an address are within the same group of this many consecutive ids."""
IPV6_RATE = 0.3

HOSTS_PER_NET = 254
BENCHMARK_ADDRESSES = 1 << 17
"""The size of 198.18.0.0/15. After this many people, addresses are reused."""
STRIDE = 40_503
"""Odd, so that stepping by it reaches every address before any repeats."""

_UINT64_RANGE = 1 << 64
_GOLDEN_RATIO_MULTIPLIER = 0x9E3779B97F4A7C15


def _mix_bits(value: int) -> int:
    """Return a bijective 64-bit hash of `value`."""
    mixed = value * _GOLDEN_RATIO_MULTIPLIER % _UINT64_RANGE
    return (mixed ^ mixed >> 32) * _GOLDEN_RATIO_MULTIPLIER % _UINT64_RANGE


def has_shared_address(person_id: int) -> bool:
    return _mix_bits(person_id) < SHARED_ADDRESS_RATE * _UINT64_RANGE


def get_home_address(person_id: int) -> str:
    if has_shared_address(person_id):
        return f"203.0.113.{person_id // SHARED_ADDRESS_GROUP_SIZE % HOSTS_PER_NET + 1}"
    if _mix_bits(person_id) > (1 - IPV6_RATE) * _UINT64_RANGE:
        return _format_ipv6(person_id, 1)
    host = person_id * STRIDE % BENCHMARK_ADDRESSES
    return f"198.{18 + (host >> 16)}.{host >> 8 & 255}.{host & 255}"


def get_roaming_address(person_id: int) -> str:
    """Return the address of a person's phone after it leaves its Wi-Fi network."""
    return _format_ipv6(person_id, 2)


def get_crawler_address(crawler_id: int) -> str:
    return f"192.0.2.{crawler_id % HOSTS_PER_NET + 1}"


def get_scraper_address(scraper_id: int) -> str:
    return f"198.51.100.{scraper_id % HOSTS_PER_NET + 1}"


def get_cookie(person_id: int) -> str:
    return f"uid={_mix_bits(person_id):016x}"


def _format_ipv6(person_id: int, host: int) -> str:
    net = _mix_bits(person_id)
    return f"2001:db8:{net & 0xFFFF:x}:{net >> 16 & 0xFFFF:x}:{net >> 32 & 0xFFFF:x}::{host}"
