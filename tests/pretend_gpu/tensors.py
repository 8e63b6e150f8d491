"""Tensors that report `cuda:0` and keep their values on the CPU, and the rules of CUDA that they obey."""

import os
import weakref
from dataclasses import dataclass, field

import torch
from torch.utils._python_dispatch import TorchDispatchMode, return_and_correct_aliasing
from torch.utils._pytree import tree_leaves, tree_map_only

aten = torch.ops.aten
CUDA, CPU = torch.device("cuda", 0), torch.device("cpu")

COPIES = {aten._to_copy.default, aten.copy_.default}
# These accept indices from the host.
INDEXING = {aten.index.Tensor, aten.index_put_.default, aten.index_put.default, aten._index_put_impl_.default}
# The host needs their result, or its shape, so it waits for the GPU.
SYNCHRONISING = {
    aten._local_scalar_dense.default,
    aten._unique2.default,
    aten.equal.default,
    aten.is_nonzero.default,
    aten.masked_select.default,
    aten.nonzero.default,
}
SOFTMAX = {aten._softmax.default, aten._log_softmax.default}
SOFTMAX_BACKWARD = {aten._softmax_backward_data.default, aten._log_softmax_backward_data.default}


@dataclass
class Gpu:
    """The state of the pretend GPU. Its memory counts only its live tensors, and no allocator or workspace."""

    capacity: int
    allocated: int = 0
    peak: int = 0
    ever_allocated: int = 0
    operations: int = 0
    forbids_synchronising: bool = False
    _storages: set = field(default_factory=set)
    _pinned: set = field(default_factory=set)
    _pending_copies: list = field(default_factory=list)

    def allocate(self, storage):
        """Count a storage's bytes until it is freed, once however many views it has."""
        key, size = storage._cdata, storage.nbytes()
        if key in self._storages:
            return
        if self.allocated + size > self.capacity:
            raise torch.OutOfMemoryError("CUDA out of memory.")
        self._storages.add(key)
        self.allocated += size
        self.ever_allocated += size
        self.peak = max(self.peak, self.allocated)
        weakref.finalize(storage, self._free, key, size)

    def _free(self, key, size):
        self._storages.discard(key)
        self.allocated -= size

    def pin(self, tensor):
        """Mark a host tensor's storage as pinned, and return the tensor."""
        storage = tensor.untyped_storage()
        self._pinned.add(storage._cdata)
        weakref.finalize(storage, self._pinned.discard, storage._cdata)
        return tensor

    def start_copy(self, source):
        """Note a non-blocking copy from the host, which may read pinned memory until the host next waits."""
        if source.untyped_storage()._cdata in self._pinned:
            self._pending_copies.append((source, source.clone()))

    def finish_copies(self):
        """Raise an error if the host has changed a buffer that a copy may still have been reading."""
        copies, self._pending_copies = self._pending_copies, []
        if not all(torch.equal(_as_bytes(source), _as_bytes(sent)) for source, sent in copies):
            raise RuntimeError("A pinned buffer was overwritten before its copy to the GPU had ended.")

    def synchronise(self, cause):
        """Make the host wait for the GPU, which is an error under `torch.cuda.set_sync_debug_mode("error")`."""
        self.finish_copies()
        if self.forbids_synchronising:
            raise RuntimeError(f"called a synchronizing CUDA operation: {cause}")


gpu = Gpu(capacity=int(float(os.environ.get("PRETEND_GPU_BYTES", 80e9))))


class GpuTensor(torch.Tensor):
    """A tensor that reports `cuda:0`, and keeps its values in the CPU tensor `host`."""

    __torch_function__ = torch._C._disabled_torch_function_impl

    def __new__(cls, host):
        gpu.allocate(host.untyped_storage())
        tensor = torch.Tensor._make_wrapper_subclass(
            cls, host.shape, strides=host.stride(), storage_offset=host.storage_offset(), dtype=host.dtype, device=CUDA
        )
        tensor.host = host
        return tensor

    def __repr__(self):
        return f"GpuTensor({self.host})"

    def __reduce_ex__(self, protocol):
        return self.detach().cpu().__reduce_ex__(protocol)

    def __deepcopy__(self, memo):
        return self.detach().clone().requires_grad_(self.requires_grad)

    def tolist(self):
        return self.cpu().tolist()

    @classmethod
    def __torch_dispatch__(cls, operation, types, args=(), kwargs=None):
        return dispatch(operation, args, kwargs or {})


class PretendGpuMode(TorchDispatchMode):
    """This mode also sees the operations that take no `GpuTensor`, such as `torch.zeros(3, device="cuda")`."""

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        return dispatch(operation, args, kwargs or {})


def dispatch(operation, args, kwargs):
    """Check one operation against CUDA's rules, compute it on the CPU, and put its result on the right device."""
    tensors = [each for each in tree_leaves((args, kwargs)) if isinstance(each, torch.Tensor)]
    from_gpu, device = any(isinstance(each, GpuTensor) for each in tensors), kwargs.get("device")
    to_gpu = from_gpu if device is None else device.type == "cuda"
    if kwargs.get("pin_memory") and not to_gpu:
        return gpu.pin(operation(*args, **kwargs | {"pin_memory": False}))
    if not (from_gpu or to_gpu):
        return operation(*args, **kwargs)

    gpu.operations += 1
    if operation in COPIES:
        _check_copy(operation, args, kwargs, to_gpu)
    else:
        _check_operation(operation, args, kwargs, tensors, from_gpu)
    result = _compute_on_host(operation, args, kwargs)
    if operation is aten.copy_.default:
        return args[0]
    if not to_gpu or result is None:
        return result
    result = tree_map_only(torch.Tensor, GpuTensor, result)
    return return_and_correct_aliasing(operation, args, kwargs, result) if from_gpu else result


def _check_copy(operation, args, kwargs, to_gpu):
    source, non_blocking = args[0], kwargs.get("non_blocking")
    if operation is aten.copy_.default:
        source, to_gpu, non_blocking = args[1], isinstance(args[0], GpuTensor), non_blocking or args[2:] == (True,)
    if isinstance(source, GpuTensor) == to_gpu:
        return
    if not non_blocking:
        gpu.synchronise("a blocking copy")
    elif to_gpu:
        gpu.start_copy(source)
    else:
        raise RuntimeError("A non-blocking copy to the host may be read before it ends.")


def _check_operation(operation, args, kwargs, tensors, from_gpu):
    # CUDA takes a host tensor of no dimensions as a number, but cannot write to it.
    reads_host = any(each.ndim and not isinstance(each, GpuTensor) for each in tensors)
    writes_host = operation._schema.is_mutable and type(args[0]) is torch.Tensor
    if operation in INDEXING and isinstance(args[0], GpuTensor):
        if reads_host or any(index is not None and index.dtype == torch.bool for index in args[1]):
            gpu.synchronise("indices from the host, or a mask")
    elif from_gpu and (reads_host or writes_host):
        raise RuntimeError(f"Expected all tensors to be on the same device, but {operation} found cuda:0 and cpu")
    if (generator := kwargs.get("generator")) is not None and generator.device.type != "cuda":
        raise RuntimeError("Expected a 'cuda' device type for generator but found 'cpu'")
    if operation in SYNCHRONISING:
        gpu.synchronise(operation)


def _compute_on_host(operation, args, kwargs):
    args, kwargs = tree_map_only(GpuTensor, lambda tensor: tensor.host, (args, kwargs))
    if kwargs.get("device") is not None:
        kwargs["device"] = CPU
    # Only CUDA's softmax takes half precision in and gives single precision out.
    if operation in SOFTMAX and args[2]:
        return operation(args[0].float(), args[1], False)
    if operation in SOFTMAX_BACKWARD:
        return operation(*args[:3], args[0].dtype).to(args[3])
    # Some CPUs' kernels get this wrong in bf16, as `Fp32TrainedConv3d` explains.
    if operation is aten.convolution_backward.default and args[0].ndim == 5:
        gradients = operation(*tree_map_only(torch.Tensor, torch.Tensor.float, args))
        return tree_map_only(torch.Tensor, lambda tensor: tensor.to(args[0].dtype), gradients)
    return operation(*args, **kwargs)


def _as_bytes(tensor):
    """Return the tensor's bytes, by which a NaN equals itself."""
    return tensor.contiguous().view(-1).view(torch.uint8)
