"""A FastAPI service that knows nothing of tracing. Each request's kernels bear a name it gives."""

import asyncio
import os
import time

from fastapi import FastAPI
from fastapi.responses import StreamingResponse

from support import cupti

KERNELS = 5
app = FastAPI()


@app.get("/pid")
def pid():
    return os.getpid()


def launches(name):
    for number in range(KERNELS):
        yield f"{cupti.launch(f'{name}_{number}')}\n"
        time.sleep(0.002)


async def async_launches(name):
    for number in range(KERNELS):
        yield f"{cupti.launch(f'{name}_{number}')}\n"
        await asyncio.sleep(0.002)


@app.get("/def/{name}")
def plain(name: str):
    return StreamingResponse(list(launches(name)))


@app.get("/async/{name}")
async def asynchronous(name: str):
    return StreamingResponse([line async for line in async_launches(name)])


@app.get("/stream/{name}")
def stream(name: str):
    return StreamingResponse(launches(name))


@app.get("/async-stream/{name}")
async def async_stream(name: str):
    return StreamingResponse(async_launches(name))
