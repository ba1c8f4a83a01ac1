"""Searches a log of any size for slow requests, and emits only the hits.

The file streams through in blocks. Each line is a task, and tasks are numbered on across blocks,
so a message's task is its line's number.
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np
import trio

import pxl

KEY, LIMIT = b"took=", 900
over_limit = pxl.Module("""
/* Emits each number that follows `key` and is over `limit`. */
task over_limit(in uchar line[n], whole uchar key[K], float limit, message float hit) {
    for (int start = 0; start + K < n; start++) {
        int matched = 0;
        while (matched < K && line[start + matched] == key[matched]) matched++;
        if (matched < K) continue;
        float value = 0;
        for (int i = start + K; i < n && line[i] >= '0' && line[i] <= '9'; i++)
            value = 10 * value + (line[i] - '0');
        if (value > limit) pxl_emit(hit, value);
    }
}
""")["over_limit"]


def make_log(count):
    """The text of a log, and how long each line's request took."""
    rng = np.random.default_rng(0)
    took = rng.exponential(120, count).astype(int)
    pages = rng.choice(["/", "/login", "/cart/items", "/search?q=stream+processing"], count)
    pairs = enumerate(zip(pages.tolist(), took.tolist(), strict=True))
    lines = (f"INFO request={i} GET {page} status=200 took={ms}ms\n" for i, (page, ms) in pairs)
    return "".join(lines).encode(), took


def split_lines(text):
    """Ragged rows over `text`, which ends with a newline. The text is not copied."""
    ends = np.flatnonzero(np.frombuffer(text, np.uint8) == ord("\n")) + 1
    return pxl.ragged(text, np.concatenate([[0], ends]))


def read_blocks(path, size):
    with path.open("rb") as file:
        while text := file.read(size) + file.readline():
            yield split_lines(text if text.endswith(b"\n") else text + b"\n")


async def main(small):
    text, took = make_log(20_000 if small else 3_000_000)
    hits = {}

    def note(messages):
        hits.update(zip(messages.tasks.tolist(), messages.values.tolist(), strict=True))

    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "server.log")
        path.write_bytes(text)
        blocks = read_blocks(path, 100_000 if small else 16 << 20)

        async with pxl.open_runtime() as rt:
            search = rt.map(over_limit, on_message=note)
            async with search.imap(blocks, KEY, LIMIT) as results:
                async for _ in results:  # a block's messages come before its result
                    print(f"{len(hits):,} hits so far")

    assert hits == {line: took[line] for line in np.flatnonzero(took > LIMIT)}
    slowest = max(hits, key=hits.get)
    print(f"the slowest is on line {slowest + 1:,}, and took {hits[slowest]:.0f} ms")
    print(f"{len(hits):,} hits in {len(took):,} lines match numpy")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--small", action="store_true", help="a quick run on little data")
    trio.run(main, parser.parse_args().small)
