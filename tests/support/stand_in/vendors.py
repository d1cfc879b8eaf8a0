"""The stand-in under each vendor's names, with the functions that only one of them has."""

from ctypes import c_int, c_uint64

from support.stand_in.device import Executable, Graph, Refusal, Stream, host_bytes, put, require
from support.stand_in.machine import CAPTURE_INVALIDATED, Machine


class Nvidia(Machine):
    kind, prefix, prelude = "cuda", "cu", ""
    constants = tuple(
        f"CU_DEVICE_ATTRIBUTE_{name}"
        for name in (
            "MAX_THREADS_PER_BLOCK", "MAX_BLOCK_DIM_X", "MAX_BLOCK_DIM_Y", "MAX_BLOCK_DIM_Z",
            "MAX_SHARED_MEMORY_PER_BLOCK", "WARP_SIZE", "MULTIPROCESSOR_COUNT",
            "COMPUTE_CAPABILITY_MAJOR", "COMPUTE_CAPABILITY_MINOR", "CLOCK_RATE", "L2_CACHE_SIZE",
        )
    )  # fmt: skip
    _CONTEXTS = 0x1000, 0x2000

    cuInit, cuDriverGetVersion = Machine._Init, Machine._DriverGetVersion
    cuDeviceGetCount, cuDeviceGet = Machine._DeviceGetCount, Machine._DeviceGet
    cuDeviceTotalMem, cuDeviceGetAttribute = Machine._DeviceTotalMem, Machine._DeviceGetAttribute
    cuMemAlloc, cuMemFree = Machine._MemAlloc, Machine._MemFree
    cuMemcpyHtoDAsync, cuMemcpyDtoHAsync = Machine._MemcpyHtoDAsync, Machine._MemcpyDtoHAsync
    cuMemcpyDtoDAsync, cuLaunchKernel = Machine._MemcpyDtoDAsync, Machine._LaunchKernel
    cuModuleLoadData, cuModuleUnload = Machine._ModuleLoadData, Machine._ModuleUnload
    cuModuleGetFunction = Machine._ModuleGetFunction
    cuStreamCreate, cuStreamSynchronize = Machine._StreamCreate, Machine._StreamSynchronize
    cuEventCreate, cuEventDestroy = Machine._EventCreate, Machine._EventDestroy
    cuEventRecord, cuEventElapsedTime = Machine._EventRecord, Machine._EventElapsedTime

    def _stack(self):
        return vars(self._thread).setdefault("stack", [])

    def _device(self):
        require(self._stack(), "the thread has no context")
        return self._stack()[-1]

    def is_as_found(self):
        return not self._stack()

    def can_run(self, arch):
        sort, number = arch.split("_")
        return int(number) == self.capability if sort == "sm" else int(number) <= self.capability

    def cuDeviceGetName(self, out, length, device):
        host_bytes(out, length)[:11] = list(b"Stand-in %d\0" % device)

    def cuDevicePrimaryCtxRetain(self, out, device):
        put(out, c_uint64, self._CONTEXTS[device])

    def cuCtxPushCurrent(self, context):
        self._stack().append(self._CONTEXTS.index(context))

    def cuCtxPopCurrent(self, out):
        put(out, c_uint64, self._CONTEXTS[self._stack().pop()])

    def cuStreamDestroy(self, handle):
        self._idle_stream(handle)
        self._remove(handle, Stream)

    def cuStreamBeginCapture(self, handle, mode):
        stream = self._idle_stream(handle)
        require(mode == 2, "this mode makes other calls fail meanwhile")
        require(not stream.is_blocking, "this makes others' use of the default stream fail")
        stream.capture = Graph(stream.device, [])

    def cuStreamEndCapture(self, handle, out):
        stream = self._find(handle, Stream)
        graph, stream.capture = stream.capture, None
        if graph.is_spoiled:
            raise Refusal(CAPTURE_INVALIDATED)
        self._add(out, Graph, graph.work)

    def cuGraphDestroy(self, graph):
        self._remove(graph, Graph)

    def cuGraphInstantiate(self, out, graph, flags):
        require(flags == 0, "flags that are not played")
        self._add(out, Executable, self._find(graph, Graph).work)

    def cuGraphLaunch(self, executable, stream):
        self._idle_stream(stream).work += self._find(executable, Executable).work

    def cuGraphExecDestroy(self, executable):
        self._remove(executable, Executable)


class Amd(Machine):
    kind, prefix = "rocm", "hip"
    prelude = "#define __shfl_xor(value, mask) __shfl_xor_sync(~0u, value, mask)\n"
    constants = (
        *(
            f"hipDeviceAttribute{name}"
            for name in (
                "MaxThreadsPerBlock", "MaxBlockDimX", "MaxBlockDimY", "MaxBlockDimZ",
                "MaxSharedMemoryPerBlock", "WarpSize", "MultiprocessorCount",
            )
        ),
        "offsetof(hipDeviceProp_t, gcnArchName)",
        "sizeof(hipDeviceProp_t)",
    )  # fmt: skip

    hipInit, hipDriverGetVersion = Machine._Init, Machine._DriverGetVersion
    hipGetDeviceCount, hipDeviceGet = Machine._DeviceGetCount, Machine._DeviceGet
    hipDeviceTotalMem, hipDeviceGetAttribute = Machine._DeviceTotalMem, Machine._DeviceGetAttribute
    hipMalloc, hipFree = Machine._MemAlloc, Machine._MemFree
    hipMemcpyHtoDAsync, hipMemcpyDtoHAsync = Machine._MemcpyHtoDAsync, Machine._MemcpyDtoHAsync
    hipMemcpyDtoDAsync, hipModuleLaunchKernel = Machine._MemcpyDtoDAsync, Machine._LaunchKernel
    hipModuleLoadData, hipModuleUnload = Machine._ModuleLoadData, Machine._ModuleUnload
    hipModuleGetFunction = Machine._ModuleGetFunction
    hipStreamCreateWithFlags = Machine._StreamCreate
    hipStreamSynchronize = Machine._StreamSynchronize
    hipEventCreateWithFlags, hipEventDestroy = Machine._EventCreate, Machine._EventDestroy
    hipEventRecord, hipEventElapsedTime = Machine._EventRecord, Machine._EventElapsedTime

    def reset(self):
        super().reset()
        self.arch_name = b"gfx90a:sramecc+:xnack-"

    def _device(self):
        return getattr(self._thread, "device", 0)

    def is_as_found(self):
        return self._device() == 0

    def can_run(self, arch):
        return arch.encode() == self.arch_name.split(b":")[0]

    def hipGetDeviceProperties(self, out, device):
        *_, arch_at, size = self.value_of.values()
        record = host_bytes(out, size)
        record[:] = 0
        record[:10] = list(b"Stand-in %d" % device)
        record[arch_at : arch_at + len(self.arch_name)] = list(self.arch_name)

    def hipGetDevice(self, out):
        put(out, c_int, self._device())

    def hipSetDevice(self, device):
        require(device < 2, "no such device")
        self._thread.device = device
