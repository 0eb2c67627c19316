"""Uses reprieve.cuda on whichever libcuda the loader finds. The argument names one of SCENES."""

import asyncio
import concurrent.futures
import ctypes
import gc
import multiprocessing
import os
import queue
import select
import signal
import sys
import threading
import time
import weakref
from contextlib import contextmanager
from ctypes import byref, c_size_t, c_void_p
from types import SimpleNamespace

from reprieve import GpuError, UsageError, cuda

PATIENCE = 60
SIZE = 4096
SCENES = {}
# The double has kernels of the same names.
PTX = b""".version 7.0
.target sm_75
.address_size 64
.visible .entry test_hold(.param .u64 gate) {
  .reg .u64 address;
  .reg .u32 open;
  .reg .pred shut;
  ld.param.u64 address, [gate];
again:
  nanosleep.u32 1000;
  ld.acquire.sys.u32 open, [address];
  setp.eq.u32 shut, open, 0;
  @shut bra again;
  ret;
}
.visible .entry test_trap() {
  trap;
}
"""


class Gpu:
    def __init__(self):
        self.driver = ctypes.CDLL("libcuda.so.1")
        self.call("Init", 0)
        self.call("CtxSetCurrent", self.make("DevicePrimaryCtxRetain", 0))
        module = self.make("ModuleLoadData", PTX)
        self.holder = self.make("ModuleGetFunction", module, b"test_hold")
        self.trapper = self.make("ModuleGetFunction", module, b"test_trap")
        self.gates = self.pinned()
        self.gates_used = 0

    def call(self, name, *arguments):
        result = getattr(self.driver, "cu" + name)(*arguments)
        assert result == 0, (name, result)

    def make(self, name, *arguments):
        self.call(name, byref(made := c_void_p()), *arguments)
        return made

    def stream(self):
        return self.make("StreamCreate", 1).value

    def memory(self):
        return self.make("MemAlloc_v2", c_size_t(SIZE)).value

    def pinned(self, fill=0):
        address = self.make("MemHostAlloc", c_size_t(SIZE), 2).value
        ctypes.memset(address, fill, SIZE)
        return (ctypes.c_char * SIZE).from_address(address)

    def launch(self, kernel, stream, arguments=None):
        self.call("LaunchKernel", kernel, *[1] * 6, 0, c_void_p(stream), arguments, None)

    def hold(self, stream):
        """Stalls the stream, and gives the function that lets it go."""
        self.gates_used += 1
        gate = ctypes.c_uint.from_buffer(self.gates, 4 * self.gates_used)
        address = self.make("MemHostGetDevicePointer_v2", byref(gate), 0)
        self.launch(self.holder, stream, byref(c_void_p(ctypes.addressof(address))))
        return lambda: setattr(gate, "value", 1)


def scene(function):
    SCENES[function.__name__] = function
    return function


@contextmanager
def raises(kind, text=""):
    """As pytest's, whose import would slow every scene."""
    try:
        yield
    except kind as error:
        assert text in str(error), error
    else:
        raise AssertionError(f"no {kind.__name__}")


def listen(stream, *arg):
    calls = queue.SimpleQueue()
    cuda.add_callback(stream, lambda *given: calls.put(given), *arg)
    return calls


async def resolve(*futures):
    return await asyncio.wait_for(asyncio.gather(*futures), PATIENCE)


@scene
def callbacks_follow_earlier_work(gpu, stream):
    release = gpu.hold(stream)
    plain, given = listen(stream), listen(stream, "argument")
    listen(gpu.stream()).get(timeout=PATIENCE)
    assert plain.empty()
    release()
    assert given.get(timeout=PATIENCE) == (stream, None, "argument")
    assert plain.get_nowait() == (stream, None, None) and plain.empty()
    assert cuda.available() and "torch" not in sys.modules


@scene
def a_callback_that_raises_spares_the_next(gpu, stream):
    caught = []
    sys.unraisablehook = lambda report: caught.append(report.exc_type)
    cuda.add_callback(stream, lambda *_: 1 / 0)
    listen(stream).get(timeout=PATIENCE)
    assert caught == [ZeroDivisionError]


@scene
def every_kind_of_stream_resolves_to_itself(gpu, stream):
    on_first = SimpleNamespace(type="cuda", index=0)
    for kind in (
        *(stream, 0, 1, 2),
        SimpleNamespace(cuda_stream=0, device=on_first),
        SimpleNamespace(__cuda_stream__=lambda: (0, stream)),
        SimpleNamespace(__cuda_stream__=(0, stream)),
    ):
        assert cuda.done(kind).wait(PATIENCE) is kind
    with raises(UsageError, "no GPU 99"):
        cuda.done(SimpleNamespace(cuda_stream=0, device=SimpleNamespace(type="cuda", index=99)))
    for bad in (None, -1, True, "0"):
        with raises(UsageError, "not a stream"):
            cuda.done(bad)


@scene
def futures_are_polled_waited_for_and_awaited(gpu, stream):
    async def wait_on(streams):
        releases = [gpu.hold(one) for one in streams]
        futures = [cuda.done(one) for one in streams]
        assert not futures[0].poll() and not select.select(futures, [], [], 0)[0]
        for timeout in (0, 0.01):
            with raises(TimeoutError):
                futures[0].wait(timeout)
        tasks = [asyncio.ensure_future(future) for future in futures * 2]
        with raises(TimeoutError):  # a third task on the same future gives up
            await asyncio.wait_for(futures[0], 0.01)
        for release in releases:
            release()
        assert await resolve(*tasks) == streams * 2
        assert all(future.poll() for future in futures)
        assert select.select(futures, [], [], 0)[0] == futures

    asyncio.run(wait_on([stream] * 4))
    asyncio.run(wait_on([gpu.stream() for _ in range(4)]))


@scene
def four_pinned_round_trips(gpu, stream):
    async def round_trip(fill):
        own, out, back, device = gpu.stream(), gpu.pinned(fill), gpu.pinned(), gpu.memory()
        cuda.copy(device, out, own)
        assert await cuda.copy(back, device, own) == own
        assert bytes(back) == bytes([fill]) * SIZE

    asyncio.run(resolve(*map(round_trip, range(1, 5))))


@scene
def one_of_two_is_cancelled(gpu, stream):
    async def cancel_while_awaited():
        task = asyncio.ensure_future(first)
        asyncio.get_running_loop().call_later(0, first.cancel)
        await asyncio.wait([task], timeout=PATIENCE)
        assert task.cancelled()

    release = gpu.hold(stream)
    first, second = cuda.done(stream), cuda.done(stream)
    asyncio.run(cancel_while_awaited())
    release()
    assert second.wait(PATIENCE) == stream and not second.cancel() and first.cancel()
    with raises(concurrent.futures.CancelledError):
        first.wait(PATIENCE)


@scene
def a_trap_is_an_error(gpu, stream):
    release = gpu.hold(stream)
    gpu.launch(gpu.trapper, stream)
    future, calls = cuda.done(stream), listen(stream)
    release()
    for ask in (lambda: asyncio.run(resolve(future)), future.poll, future.wait):
        with raises(GpuError, "CUDA error 7"):
            ask()
    error = calls.get(timeout=PATIENCE)[1]
    assert isinstance(error, GpuError) and "CUDA error 7" in str(error)


@scene
def a_fresh_thread_copies(gpu, stream):
    first, out, back = gpu.memory(), os.urandom(SIZE), bytearray(SIZE)
    layout = {"data": (gpu.memory(), False), "shape": (2, SIZE // 8), "typestr": "<f4"}
    second = SimpleNamespace(__cuda_array_interface__=layout | {"strides": (SIZE // 2, 4)})

    def copy():
        cuda.copy(first, out, 0)
        cuda.copy(second, first, 0)
        cuda.copy(back, second, 0).wait(PATIENCE)
        return gpu.make("CtxGetCurrent").value

    assert concurrent.futures.ThreadPoolExecutor().submit(copy).result(PATIENCE) is None
    assert back == out


@scene
def a_copy_checks_its_sides_and_keeps_them_alive(gpu, stream):
    device = gpu.memory()
    for to, source, size, text in (
        (b"fixed", device, None, "read-only"),
        (device, memoryview(bytes(8))[::2], None, "contiguous"),
        (bytearray(4), bytes(8), None, "8 bytes into 4"),
        (bytearray(4), device, 8, "8 bytes"),
        (device, device, None, "size="),
        (device, "text", None, "cannot copy a str"),
    ):
        with raises(UsageError, text):
            cuda.copy(to, source, stream, size=size)
    source = gpu.pinned()
    watched, release = weakref.ref(source), gpu.hold(stream)
    cuda.copy(device, source, stream)
    del source
    gc.collect()
    assert watched() is not None
    release()
    listen(stream).get(timeout=PATIENCE)
    assert watched() is None


@scene
def the_interpreter_lock_is_held_in_a_cuda_call(gpu, stream):
    synchronize = ctypes.PyDLL("libcuda.so.1").cuStreamSynchronize  # these keep the lock
    poll = ctypes.PyDLL(None).poll
    release = gpu.hold(stream)
    calls, future = listen(stream), cuda.done(stream)
    watched = (ctypes.c_int * 2)(future.fileno(), select.POLLIN)
    sys.setswitchinterval(PATIENCE)
    release()
    assert synchronize(c_void_p(stream)) == 0
    assert poll(watched, 1, PATIENCE * 1000) == 1 and calls.empty()
    calls.get(timeout=PATIENCE)


@scene
def a_capture_survives(gpu, stream):
    captured, release = gpu.stream(), gpu.hold(stream)
    gpu.call("StreamBeginCapture_v2", c_void_p(captured), 0)
    calls = listen(stream)
    release()
    calls.get(timeout=PATIENCE)
    with raises(UsageError, "captured"):
        cuda.done(captured)
    gpu.call("StreamEndCapture", c_void_p(captured), byref(c_void_p()))


@scene
def ctrl_c_interrupts_a_wait(gpu, stream):
    signal.signal(signal.SIGINT, signal.default_int_handler)
    release, future = gpu.hold(stream), cuda.done(stream)
    waiter = threading.get_ident()

    def interrupt():
        deadline = time.monotonic() + PATIENCE
        while sys._current_frames()[waiter].f_code.co_name != "_has_finished":
            assert time.monotonic() < deadline
            time.sleep(0.001)
        os.kill(os.getpid(), signal.SIGINT)

    threading.Thread(target=interrupt).start()
    with raises(KeyboardInterrupt):
        future.wait()
    release()
    future.wait(PATIENCE)


@scene
def the_exit_is_clean_with_callbacks_pending(gpu, stream):
    release = gpu.hold(stream)
    for _ in range(200):
        cuda.add_callback(stream, lambda *_: time.sleep(0.001))
    release()


@scene
def the_exit_is_clean_with_a_callback_stuck(gpu, stream):
    began = threading.Event()
    cuda.add_callback(stream, lambda *_: (began.set(), time.sleep(10 * PATIENCE)))
    assert began.wait(PATIENCE)


def in_a_spawned_child():
    four_pinned_round_trips(Gpu(), None)


@scene
def a_spawned_child_works_and_a_forked_one_is_told(gpu, stream):
    release, future = gpu.hold(stream), cuda.done(stream)
    if not (forked := os.fork()):
        with raises(GpuError, "spawn"):
            future.wait()
        assert not cuda.available()
        sys.exit()
    assert os.waitpid(forked, 0)[1] == 0
    release()
    future.wait(PATIENCE)
    spawned = multiprocessing.get_context("spawn").Process(target=in_a_spawned_child)
    spawned.start()
    spawned.join(PATIENCE)
    assert spawned.exitcode == 0


if __name__ == "__main__":
    gpu = Gpu()
    SCENES[sys.argv[1]](gpu, gpu.stream())
