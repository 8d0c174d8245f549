"""The part of include/tutti.h that the backend uses."""

import ctypes
from ctypes import c_char, c_char_p, c_double, c_int, c_size_t, c_uint, c_void_p
from importlib.resources import files

import torch
from torch.distributed import DistBackendError, ReduceOp

IN_PROGRESS = 7
NO_DEVICE = -1
ANY_RANK = -1
SCALAR_ON_DEVICE = 0
SCALAR_IMMEDIATE = 1
INT_MAX = 2**31 - 1

TYPES: dict[torch.dtype, int] = {
    torch.int8: 0,
    torch.uint8: 1,
    torch.int32: 2,
    torch.uint32: 3,
    torch.int64: 4,
    torch.uint64: 5,
    torch.float16: 6,
    torch.float32: 7,
    torch.float64: 8,
    torch.bfloat16: 9,
    torch.float8_e4m3fn: 10,
    torch.float8_e5m2: 11,
}

OPERATORS: dict[ReduceOp.RedOpType, int] = {
    ReduceOp.SUM: 0,
    ReduceOp.PRODUCT: 1,
    ReduceOp.MAX: 2,
    ReduceOp.MIN: 3,
    ReduceOp.AVG: 4,
    ReduceOp.BAND: INT_MAX - 3,
    ReduceOp.BOR: INT_MAX - 2,
    ReduceOp.BXOR: INT_MAX - 1,
}


class UniqueId(ctypes.Structure):
    _fields_ = (("internal", c_char * 128),)


class Config(ctypes.Structure):
    _fields_ = (
        ("size", c_size_t),
        ("magic", c_uint),
        ("version", c_uint),
        ("blocking", c_int),
        ("cgaClusterSize_to_maxCTAs", c_int * 3),
        ("netName", c_char_p),
        ("splitShare_to_trafficClass", c_int * 2),
        ("commName", c_char_p),
        ("collnetEnable_to_nvlinkCentricSched", c_int * 6),
        ("device", c_int),
        ("algorithm", c_char_p),
        ("timeoutMs", c_int),
    )

    def __init__(self, **fields: int) -> None:
        super().__init__(size=ctypes.sizeof(self), magic=0xCAFEBEEF, **fields)
        for name, *_ in self._fields_:
            if "_to_" in name:
                undefined = getattr(self, name)
                undefined[:] = [-INT_MAX - 1] * len(undefined)


_PARAMETER_TYPES = {"p": c_void_p, "n": c_size_t, "i": c_int, "d": c_double, "u": UniqueId}
_PARAMETERS = {
    "GetUniqueId": "p",
    "CommInitRankConfig": "piuip",
    "CommGetAsyncError": "pp",
    "CommFinalize": "p",
    "CommDestroy": "p",
    "CommAbort": "p",
    "CommLeave": "pi",
    "GetLastError": "p",
    "LastErrorWasPrinted": "",
    "RedOpCreatePreMulSum": "ppiip",
    "RedOpDestroy": "ip",
    "Bcast": "pniipp",
    "Scatter": "ppniipp",
    "Gather": "ppniipp",
    "Reduce": "ppniiipp",
    "AllGather": "ppnipp",
    "AllGatherV": "pppipp",
    "AllReduce": "ppniipp",
    "ReduceScatter": "ppniipp",
    "ReduceScatterV": "pppiipp",
    "AlltoAll": "ppnipp",
    "AlltoAllV": "ppppipp",
    "Barrier": "p",
    "Send": "pniipp",
    "Recv": "pniipp",
    "SendTagged": "pniiip",
    "RecvTagged": "pniiipp",
    "GroupEndAsync": "pd",
    "RequestWait": "pd",
    "RequestFree": "p",
}

library = ctypes.CDLL(str(files("tutti") / "lib" / "libtutti.so.0"))
for _name, _letters in _PARAMETERS.items():
    getattr(library, f"tutti{_name}").argtypes = [_PARAMETER_TYPES[letter] for letter in _letters]
library.tuttiGetLastError.restype = c_char_p


def last_error() -> DistBackendError:
    text = library.tuttiGetLastError(None).decode(errors="replace")
    return DistBackendError("tutti: " + text.removeprefix("tuttiGroupEndAsync: "))


def check(result: int) -> bool:
    """Raises a failure. False if the call is still in progress."""
    if result not in (0, IN_PROGRESS):
        raise last_error()
    return result == 0
