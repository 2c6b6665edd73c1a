"""docs/hash.md in Python: an implementation that shares no code with the Rust one.

It prints the test vectors, docs/vectors.json. With file names, it prints for each document of those
.bson files a line with every digest, in the vectors' order.
"""

import hashlib
import json
import struct
import sys
from collections import Counter
from collections.abc import Callable, Iterator
from pathlib import Path

import xxhash

FIXED_SIZES = {1: 8, 6: 0, 7: 12, 8: 1, 9: 8, 10: 0, 16: 4, 17: 8, 18: 8, 19: 16, 127: 0, 255: 0}


def fnv1a_64(data: bytes) -> bytes:
    state = 0xCBF29CE484222325
    for byte in data:
        state = (state ^ byte) * 0x100000001B3 % 2**64
    return state.to_bytes(8, "little")


ALGORITHMS: dict[str, Callable[[bytes], bytes]] = {
    "fnv1a_64": fnv1a_64,
    "xxh3_64": xxhash.xxh3_64_digest,
    "sha256": lambda data: hashlib.sha256(data).digest(),
}


def mix(x: int) -> int:
    x = (x ^ x >> 30) * 0xBF58476D1CE4E5B9 % 2**64
    x = (x ^ x >> 27) * 0x94D049BB133111EB % 2**64
    return x ^ x >> 31


def term(digest: bytes) -> int:
    return mix(int.from_bytes(digest[:8], "little"))


def int32(data: bytes, at: int) -> int:
    return int.from_bytes(data[at : at + 4], "little")


def split(document: bytes) -> Iterator[tuple[bytes, bytes, int | None]]:
    """Each element's name, its bytes, and where in those a nested document starts."""
    start = 4
    while kind := document[start]:
        value = document.index(0, start + 1) + 1
        nested = None
        if kind in FIXED_SIZES:
            end = value + FIXED_SIZES[kind]
        elif kind == 11:
            end = document.index(0, document.index(0, value) + 1) + 1
        else:
            end = value + int32(document, value) + {3: 0, 4: 0, 15: 0, 5: 5, 12: 16}.get(kind, 4)
        if kind in (3, 4):
            nested = value - start
        elif kind == 15:
            nested = value + 8 + int32(document, value + 4) - start
        yield document[start + 1 : value - 1], document[start:end], nested
        start = end


def fold(document: bytes, is_array: bool = False) -> bytes:
    def h(data: bytes) -> bytes:
        return int(xxhash.xxh3_128_intdigest(data)).to_bytes(16, "little")

    elements = list(split(document))
    seen: Counter[bytes] = Counter()
    total = 0
    for index, (name, element, nested) in enumerate(elements):
        rank = index if is_array else seen[name] if len(elements) <= 256 else 0
        seen[name] += 1
        if nested is None:
            element_hash = h(element)
        else:
            element_hash = h(h(element[: nested + 4]) + fold(element[nested:], element[0] == 4))
        total += int.from_bytes(element_hash, "little") * (mix(rank) | 1)
    return (total % 2**128).to_bytes(16, "little")


def digests(document: bytes) -> Iterator[tuple[str, str, bytes]]:
    for order, data in (("exact", document), ("ignore", fold(document))):
        for name, algorithm in ALGORITHMS.items():
            yield name, order, algorithm(data)


def examples() -> dict[str, bytes]:
    def document(*elements: bytes) -> bytes:
        return struct.pack("<i", sum(map(len, elements)) + 5) + b"".join(elements) + b"\0"

    def number(name: bytes, value: int) -> bytes:
        return b"\x10" + name + b"\0" + struct.pack("<i", value)

    def string(text: bytes) -> bytes:
        return struct.pack("<i", len(text) + 1) + text + b"\0"

    a, b = number(b"a", 1), b"\x04b\0" + document(b"\x020\0" + string(b"x"))
    code = string(b"f") + document(number(b"y", 2), number(b"x", 1))
    repeats = [number(b"", i) for i in range(257)]
    return {
        "{}": document(),
        "{n: 1}, an int": document(number(b"n", 1)),
        "{n: NumberLong(1)}": document(b"\x12n\0" + struct.pack("<q", 1)),
        "{n: 1.0}": document(b"\x01n\0" + struct.pack("<d", 1)),
        "{n: NumberDecimal(1)}": document(b"\x13n\0" + struct.pack("<QQ", 1, 6176 << 49)),
        '{a: 1, b: ["x"]}': document(a, b),
        '{b: ["x"], a: 1}': document(b, a),
        "{a: [1, 2]}": document(b"\x04a\0" + document(number(b"0", 1), number(b"1", 2))),
        "an array keyed 7, 7": document(b"\x04a\0" + document(number(b"7", 1), number(b"7", 2))),
        "{a: 1, a: 2}": document(a, number(b"a", 2)),
        "{a: 2, a: 1}": document(number(b"a", 2), a),
        "invalid UTF-8": document(b"\x02\xff\0" + string(b"\xe9")),
        "code with scope": document(b"\x0fc\0" + struct.pack("<i", len(code) + 4) + code),
        "256 fields of one name": document(*repeats[:256]),
        "257 fields of one name": document(*repeats),
    }


def main() -> None:
    for path in sys.argv[1:]:
        data, start = Path(path).read_bytes(), 0
        while start < len(data):
            end = start + int32(data, start)
            print(*(digest.hex() for _, _, digest in digests(data[start:end])))
            start = end
    if not sys.argv[1:]:
        vectors = [
            {"document": name, "bson": document.hex()}
            | {
                f"{algorithm} {order}": {"digest": digest.hex(), "term": str(term(digest))}
                for algorithm, order, digest in digests(document)
            }
            for name, document in examples().items()
        ]
        print(json.dumps(vectors, indent=1))


if __name__ == "__main__":
    main()
