"""One series, as each tool saves it. A series is a list of Unix times with sizes in MiB."""

import csv
import io
import json
import struct
import zlib
from datetime import UTC, datetime
from importlib import import_module

MIB = 2**20


def table(series, delimiter=",", quoting=csv.QUOTE_MINIMAL, clock=None, cell="{}", header="rss (MiB)"):
    writer = csv.writer(file := io.StringIO(), delimiter=delimiter, quoting=quoting)
    writer.writerow(["timestamp", header])
    for time, size in series:
        writer.writerow([datetime.fromtimestamp(time, UTC).strftime(clock) if clock else time, cell.format(size)])
    return file.getvalue().encode()


def nvidia_smi(series):
    rows = (f"{datetime.fromtimestamp(t, UTC):%Y/%m/%d %H:%M:%S.000}, 0, {size} MiB, 81559 MiB\n" for t, size in series)
    return f"timestamp, index, memory.used [MiB], memory.total [MiB]\n{''.join(rows)}".encode()


def process_table(series):
    rows = (f"{time},41,0,{size}MiB / 64GiB\n" for time, size in series)
    return f"time,pid,rank,memory\n{''.join(rows)}".encode()


def mprof(series):
    return "".join(["CMDLINE python train.py\n", *(f"MEM {size:.6f} {time:.4f}\n" for time, size in series)]).encode()


def prometheus_answer(series):
    def entry(name, size):
        values = [[time, str(size(mib))] for time, mib in series]
        return {"metric": {"__name__": name, "gpu": "0", "pid": "4"}, "values": values}

    result = [entry("DCGM_FI_DEV_FB_USED", lambda mib: mib), entry("DCGM_FI_DEV_FB_FREE", lambda mib: 2**21 - mib)]
    return {"status": "success", "data": {"resultType": "matrix", "result": result}}


def wandb_events(series, gpu=False):
    further = {"system.gpu.0.memoryAllocated": 25, "system.gpu.0.memoryAllocatedBytes": 2**34} if gpu else {}
    return [
        {"_timestamp": time, "system.proc.memory.rssMB": size, "system.proc.memory.availableMB": 4096, **further}
        for time, size in series
    ]


def wandb_records(series):
    for time, size in series:
        record = import_module("wandb.proto.wandb_internal_pb2").Record()
        record.stats.timestamp.seconds = time
        record.stats.item.add(key="proc.memory.rssMB", value_json=str(size))
        # So that records span blocks.
        record.stats.item.add(key="padding", value_json="0" * (size % 7 * 3000))
        yield record.SerializeToString()


def leveldb_log(records):
    data = b":W&B\xe1\xbe\0"
    for record in records:
        first = True
        while first or record:
            if (room := -len(data) % 32768) < 7:
                data, room = data + bytes(room), 32768
            part, record = record[: room - 7], record[room - 7 :]
            kind = (2 if record else 1) if first else (3 if record else 4)
            data += struct.pack("<IHB", zlib.crc32(bytes([kind]) + part), len(part), kind) + part
            first = False
    return data


def recording_lines(series):
    """By docs/formats.md."""
    total = {"scope": "container", "resource": "host", "name": "total", "limit": 2**42, "occupied": 1, "processes": 1}
    process = {"scope": "process", "resource": "host", "name": "job", "pid": 4, "role": "main", "part_of": "total"}
    process |= {"anonymous": 1, "shared": 1, "descriptors": 3, "pytorch_allocated": 5, "pytorch_reserved": 6}
    lines = [{"format": "memslope-recording", "version": 1, "started": series[0][0], "interval": 1, "sustain": 60}]
    for number, (time, size) in enumerate(series):
        fields = {"total": total, "4": process} if number == 0 else {"total": {}, "4": {"anonymous": size * MIB}}
        lines.append({"t": time - series[0][0], "set": {key: fields[key] | {"bytes": size * MIB} for key in fields}})
    gap = {"source": "nvml", "reason": "hang", "severity": "failing", "message": "Hung.", "fix": ""}
    clue = {"runtime": "python", "censuses": [], "counted_at": 1, "has_probe": True, "rose": 0}
    lines[-1] |= {"gaps": [gap], "clues": {"4": clue}, "probed": True}
    return lines


def as_json(value):
    return json.dumps(value).encode()


def as_lines(values):
    return b"".join(as_json(value) + b"\n" for value in values)
