"""Writes blocks of Prometheus's database, in the formats that its tsdb/docs/format describes.

A week of a fleet is billions of samples, which would take hours through promtool or remote write. Here series with the
same samples point to the same chunk, which is encoded once. Prometheus still decodes it for each of them.
"""

import json
import struct
from collections import defaultdict
from functools import cache, reduce
from itertools import pairwise

SAMPLES_PER_CHUNK = 120
"""As Prometheus cuts them."""
_XOR = b"\x01"
_CRC_TABLE = [reduce(lambda crc, _: crc >> 1 ^ 0x82F63B78 * (crc & 1), range(8), byte) for byte in range(256)]


def varint(number):
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + varint(number >> 7)


def _signed(number):
    return varint(2 * number if number >= 0 else -2 * number - 1)


def _with_crc32c(data):
    crc, table = 0xFFFFFFFF, _CRC_TABLE
    for byte in data:
        crc = table[crc & 255 ^ byte] ^ crc >> 8
    return data + struct.pack(">I", crc ^ 0xFFFFFFFF)


def _string(text):
    return varint(len(text.encode())) + text.encode()


def _section(count, content):
    return struct.pack(">I", len(content) + 4) + _with_crc32c(struct.pack(">I", count) + content)


@cache
def encode_values(values, interval_ms):
    """A chunk's count and its bytes after the first time. The values are the 64 bits of floats, evenly spaced."""
    bits, window = [f"{values[0]:064b}"], None
    for position, (before, value) in enumerate(pairwise(values)):
        bits.append("0" if position else "".join(f"{byte:08b}" for byte in varint(interval_ms)))
        if not (change := before ^ value):
            bits.append("0")
            continue
        leading, trailing = min(31, 64 - change.bit_length()), (change & -change).bit_length() - 1
        if window and leading >= window[0] and trailing >= window[1]:
            bits.append("10")
        else:
            window = leading, trailing
            bits.append(f"11{leading:05b}{(64 - leading - trailing) % 64:06b}")
        bits.append(f"{change >> window[1]:0{64 - sum(window)}b}")
    text = "".join(bits)
    text += "0" * (-len(text) % 8)
    return len(values), int(text, 2).to_bytes(len(text) // 8)


class Block:
    """The series of one span of time, in ms."""

    def __init__(self, start, end, interval):
        self._start, self._end, self._interval = start, end, interval
        self._chunks, self._references = bytearray(struct.pack(">IB3x", 0x85BD40DD, 1)), {}
        self._series = []

    def store(self, chunks):
        """Gives the index's entry for these chunks, each a first time and the result of `encode_values`."""
        entry, last_time, last_reference = [varint(len(chunks))], None, 0
        for first, (count, encoded) in chunks:
            if (reference := self._references.get((first, count, encoded))) is None:
                reference = self._references[first, count, encoded] = len(self._chunks)
                data = struct.pack(">H", count) + _signed(first) + encoded
                self._chunks += varint(len(data)) + _with_crc32c(_XOR + data)
            span = (count - 1) * self._interval
            if last_time is None:
                entry += _signed(first), varint(span), varint(reference)
            else:
                entry += varint(first - last_time), varint(span), _signed(reference - last_reference)
            last_time, last_reference = first + span, reference
        return b"".join(entry)

    def add(self, labels, entry):
        self._series.append((sorted(labels.items()), entry))

    def write(self, data_directory):
        ulid = f"{self._start:026}"
        directory = data_directory / ulid
        (directory / "chunks").mkdir(parents=True)
        (directory / "chunks/000001").write_bytes(self._chunks)
        (directory / "index").write_bytes(self._index())
        meta = {"ulid": ulid, "minTime": self._start, "maxTime": self._end, "version": 1}
        (directory / "meta.json").write_text(json.dumps(meta | {"compaction": {"level": 3, "sources": [ulid]}}))

    def _index(self):
        symbols = sorted({text for labels, _ in self._series for pair in labels for text in pair})
        numbers = {text: varint(number) for number, text in enumerate(symbols)}
        index = bytearray(struct.pack(">IB", 0xBAAAD700, 2))
        symbols_at = len(index)
        index += _section(len(symbols), b"".join(map(_string, symbols)))
        series_at, postings = len(index), defaultdict(list)
        for labels, entry in sorted(self._series):
            index += bytes(-len(index) % 16)
            for pair in ("", ""), *labels:
                postings[pair].append(len(index) // 16)
            content = varint(len(labels)) + b"".join([numbers[name] + numbers[value] for name, value in labels]) + entry
            index += varint(len(content)) + _with_crc32c(content)
        index += bytes(-len(index) % 4)
        postings_at, offsets = len(index), []
        for (name, value), members in sorted(postings.items()):
            offsets.append(b"\x02" + _string(name) + _string(value) + varint(len(index)))
            index += _section(len(members), struct.pack(f">{len(members)}I", *members))
        label_offsets_at = len(index)
        index += _section(0, b"")
        offsets_at = len(index)
        index += _section(len(offsets), b"".join(offsets))
        contents = symbols_at, series_at, postings_at, label_offsets_at, postings_at, offsets_at
        return index + _with_crc32c(struct.pack(">6Q", *contents))
