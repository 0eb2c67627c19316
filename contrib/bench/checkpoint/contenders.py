"""Ways to save and load a dict of tensors. Each is set up as for a long run, and syncs its data."""

import contextlib
import ctypes
import mmap
import os
import threading
from pathlib import Path

import reprieve
import safetensors.torch
import torch
import torch.distributed.checkpoint as dcp

WARM_UP_STEPS = 4  # a run sizes its buffer after its first steps


def sync(path):
    for name in (path, path.parent):
        descriptor = os.open(name, os.O_RDONLY)
        os.fsync(descriptor)
        os.close(descriptor)


class Contender:
    """begin() returns once the state may change, and finish() once the save is durable."""

    is_peer = True

    def __init__(self, state, folder):
        self.state, self.folder, self.file = state, folder, folder / "state"

    def open(self):
        pass

    def is_busy(self):
        return False

    def finish(self):
        pass

    def prepare_load(self):
        pass

    def close(self):
        pass


class Python(Contender):
    name, is_peer = "Reprieve, Python", False
    options = {}

    def open(self):
        self.run = reprieve.Run(self.folder, self.state, every="1h", keep="all", **self.options)
        self.run.__enter__()
        for _ in range(WARM_UP_STEPS):
            self.run.step()

    def begin(self):
        self.run.step()
        self.saving = self.run.save()

    def is_busy(self):
        return not (self.folder / f"step-{self.run.completed:09}").exists()

    def finish(self):
        self.saving.wait()

    def load(self):
        self.run = reprieve.Run(self.folder, self.state).__enter__()
        assert self.run.resumed

    def close(self):
        self.run.__exit__(None, None, None)


class C(Contender):
    """The C interface, with the state registered before the clock starts."""

    name, is_peer = "Reprieve, C", False
    library = ctypes.CDLL("libreprieve.so.0")
    library.reprieve_error.restype = ctypes.c_char_p

    def call(self, name, *arguments):
        if getattr(self.library, f"reprieve_{name}")(*arguments):
            raise RuntimeError(self.library.reprieve_error().decode())

    def prepare_load(self):
        self.run = ctypes.c_void_p()
        settings = (ctypes.c_char_p * 3)(b"every=1h", b"keep=all")
        self.call("open", ctypes.byref(self.run), bytes(self.folder), settings)
        for name, tensor in self.state.items():
            data, size = ctypes.c_void_p(tensor.data_ptr()), ctypes.c_size_t(tensor.nbytes)
            self.call("register_bytes", self.run, name.encode(), data, size)

    def load(self):
        self.call("restore", self.run)

    def open(self):
        self.prepare_load()
        self.load()
        for _ in range(WARM_UP_STEPS):
            self.call("step", self.run)

    def begin(self):
        self.call("step", self.run)
        self.call("save", self.run, None)

    def is_busy(self):
        return not (self.folder / f"step-{self.library.reprieve_completed(self.run):09}").exists()

    def finish(self):
        self.call("wait", self.run)

    def close(self):
        self.call("close", self.run)


class TorchSave(Contender):
    name = "torch.save"

    def begin(self):
        torch.save(self.state, self.file)
        sync(self.file)

    def load(self):
        for name, tensor in torch.load(self.file, mmap=True).items():
            self.state[name].copy_(tensor)


class Safetensors(Contender):
    name = "safetensors"

    def begin(self):
        safetensors.torch.save_file(self.state, self.file)
        sync(self.file)

    def load(self):
        for name, tensor in safetensors.torch.load_file(self.file).items():
            self.state[name].copy_(tensor)


class Dcp(Contender):
    name = "DCP"

    def begin(self):
        dcp.save(self.state, checkpoint_id=self.folder)

    def load(self):
        dcp.load(self.state, checkpoint_id=self.folder)


class DcpAsync(Contender):
    name, cached = "DCP async", False

    def open(self):
        self.writer = dcp.FileSystemWriter(self.folder, cache_staged_state_dict=self.cached)

    def begin(self):
        self.future = dcp.async_save(self.state, storage_writer=self.writer)

    def is_busy(self):
        return not self.future.done()

    def finish(self):
        self.future.result()


class DcpCached(DcpAsync):
    name, cached = "DCP async, cached", True

    def open(self):
        super().open()
        if not torch.accelerator.is_available():
            # It would pin its cache, which needs a GPU.
            self.writer.state_dict_cache = {k: torch.empty_like(v) for k, v in self.state.items()}


class HandMade(Safetensors):
    name = "copy and writer thread"

    def open(self):
        self.live, self.state = self.state, {k: v.clone() for k, v in self.state.items()}

    def begin(self):
        for name, tensor in self.live.items():
            self.state[name].copy_(tensor)
        self.thread = threading.Thread(target=super().begin)
        self.thread.start()

    def is_busy(self):
        return self.thread.is_alive()

    def finish(self):
        self.thread.join()

    def close(self):
        self.state = self.live


class Bare(Contender):
    """One flat buffer of the same size, with no checksum, header or commit."""

    name, is_peer = "bare direct I/O", False
    library = ctypes.CDLL(Path(os.environ["REPRIEVE_BUILD"], "contrib/bench/libbare.so"))
    cold = True

    def flat(self):
        self.size = -(-sum(tensor.nbytes for tensor in self.state.values()) // 4096) * 4096
        memory = mmap.mmap(-1, min(self.size, 2**31), mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS)
        memory.madvise(mmap.MADV_HUGEPAGE)
        return torch.frombuffer(memory, dtype=torch.uint8).fill_(1)

    def call(self, name, *arguments):
        words = [ctypes.c_void_p(a.data_ptr()) if torch.is_tensor(a) else a for a in arguments]
        if error := getattr(self.library, name)(*words):
            raise OSError(error, os.strerror(error))

    def open(self):
        self.buffer = self.flat()

    prepare_load = open

    def begin(self):
        self.call("bare_write", bytes(self.file), self.buffer, ctypes.c_size_t(self.size))

    def load(self):
        self.call("bare_read", bytes(self.file), self.buffer, ctypes.c_size_t(self.size), self.cold)

    def close(self):
        self.buffer = self.source = None


class BareCopy(Bare):
    name = "bare copy"

    def open(self):
        self.buffer, self.source = self.flat(), self.flat()

    def begin(self):
        self.call("bare_copy", self.buffer, self.source, ctypes.c_size_t(self.size))


@contextlib.contextmanager
def opened(contender):
    contender.open()
    try:
        yield contender
    finally:
        contender.close()
