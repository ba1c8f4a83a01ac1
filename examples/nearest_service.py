"""An HTTP service that finds the nearest of 100,000 vectors, which stay on the device.

Each request submits one task, and pxl gathers concurrent requests into batches. The program serves
on 127.0.0.1, sends itself requests, checks the answers and stops.
"""

import argparse
import asyncio
import socket

import numpy as np

import pxl


# The vectors are columns, so that neighbouring distances are made from neighbouring addresses.
@pxl.task("(d),(d,k)->()")
def nearest(query, columns):
    if not np.all(abs(query) < 1e18):
        raise ValueError("the query holds a NaN, or is too far away to measure")
    return ((columns - query[:, None]) ** 2).sum(axis=0).argmin()


def make_data(vectors, queries):
    rng = np.random.default_rng(0)
    return (rng.standard_normal((count, 32), np.float32) for count in (vectors, queries))


def check(vectors, queries, indices):
    """Compares distances, not indices, since rounding may settle a near tie either way."""
    lengths = (vectors**2).sum(1)
    for query, index in zip(queries, indices, strict=True):
        distances = lengths - 2 * (vectors @ query)
        np.testing.assert_allclose(distances[index], distances.min(), atol=1e-4)


async def serve_and_ask(search, queries):
    """Serves `search` over HTTP for as long as it takes to ask it about `queries`."""
    import httpx
    import uvicorn
    from starlette.applications import Starlette
    from starlette.responses import JSONResponse
    from starlette.routing import Route

    async def answer(request):
        try:
            return JSONResponse({"index": int(await search.submit(await request.json()))})
        except (TypeError, ValueError, pxl.TaskError) as error:  # the other requests go on
            return JSONResponse({"error": str(error)}, status_code=400)

    app = Starlette(routes=[Route("/nearest", answer, methods=["POST"])])
    server = uvicorn.Server(uvicorn.Config(app, log_level="warning"))
    listener = socket.create_server(("127.0.0.1", 0))
    url = f"http://127.0.0.1:{listener.getsockname()[1]}/nearest"
    serving = asyncio.create_task(server.serve([listener]))
    callers = asyncio.Semaphore(16)

    async def ask(query):
        async with callers:
            return await client.post(url, json=query)

    try:
        async with httpx.AsyncClient(timeout=60, trust_env=False) as client:
            *replies, refused = await asyncio.gather(*map(ask, [*queries.tolist(), [1.0, 2.0]]))
    finally:
        server.should_exit = True
        await serving
    assert refused.status_code == 400  # the query of the wrong length
    return [reply.raise_for_status().json()["index"] for reply in replies]


async def main(small):
    vectors, queries = make_data(*((2000, 20) if small else (100_000, 300)))

    async with pxl.aio.open_runtime() as rt:
        search = rt.map(nearest)
        search.set_input(columns=await rt.to_device(vectors.T))
        await search.compile(queries)  # so that no request waits for the compiler
        indices = await serve_and_ask(search, queries)
        stats = search.stats()

    check(vectors, queries, indices)
    print(f"{stats.tasks} requests, served in {stats.batches} batches, match numpy")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--small", action="store_true", help="a quick run on little data")
    asyncio.run(main(parser.parse_args().small))
