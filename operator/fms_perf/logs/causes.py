"""What an error's text says about its cause, and what to try."""

import re
from dataclasses import dataclass
from enum import IntEnum

from fms_perf.trial import Outcome


class Depth(IntEnum):
    """How close a kind of error is to the root of a failure. Later ones usually follow from earlier ones."""

    RESOURCE = 0
    SETUP = 1
    EXCEPTION = 2
    KILLED = 3
    PEER = 4
    ECHO = 5
    """An exception that was raised while another was being handled."""
    STOPPED = 6
    LAUNCHER = 7


@dataclass(frozen=True)
class Cause:
    outcome: Outcome
    depth: Depth
    advice: str


GPU_OOM = Cause(
    "gpu-oom",
    Depth.RESOURCE,
    "Lower the batch size or sequence length, turn on gradient checkpointing, or use more or larger GPUs.",
)
HOST_OOM = Cause("host-oom", Depth.RESOURCE, "Raise the pod's memory limit, or use fewer data workers.")
KILLED = Cause(
    "host-oom",
    Depth.KILLED,
    "A process was killed, most often for host memory. Check the pod for OOMKilled, then raise its memory limit "
    "or use fewer data workers.",
)
WORKER_DIED = Cause("host-oom", Depth.PEER, KILLED.advice)
SHARED_MEMORY = Cause(
    "storage", Depth.RESOURCE, "/dev/shm is too small. Mount an emptyDir with medium Memory there, or enlarge it."
)
DISK = Cause("storage", Depth.RESOURCE, "Free or enlarge the volume, or keep fewer checkpoints.")
ACCESS = Cause(
    "access", Depth.SETUP, "Check the name, the network, and that HF_TOKEN or the storage credentials give access."
)
PERMISSION = Cause(
    "access", Depth.SETUP, "Use a path that the pod's user may write to, and point HOME and HF_HOME at a volume."
)
DEPENDENCY = Cause(
    "dependency", Depth.SETUP, "A package is missing or does not fit the others. Install a matching version."
)
COMPILER = Cause(
    "dependency",
    Depth.SETUP,
    "The image lacks a compiler or headers that Triton, torch.compile or an extension needs. Install gcc, g++ and "
    "Python's headers, or the CUDA toolkit.",
)
DRIVER = Cause(
    "dependency",
    Depth.RESOURCE,
    "The node's NVIDIA driver does not support this image's CUDA. Upgrade the driver, or use an image with older CUDA.",
)
EXPERT_PARALLEL = Cause(
    "invalid-config",
    Depth.SETUP,
    "The expert-parallel degree must divide both the number of GPUs and the number of experts.",
)
SETTING = Cause("invalid-config", Depth.SETUP, "Correct the setting or path; it may not exist in this version.")
TEMPLATE = Cause(
    "invalid-config", Depth.SETUP, "No row holds the response template, so nothing was trained. Correct the template."
)
DIVERGED = Cause("diverged", Depth.SETUP, "Lower the learning rate, prefer bf16 to fp16, and check the data.")
DEVICE_ASSERT = Cause(
    "error",
    Depth.EXCEPTION,
    "A kernel failed, often on a token id outside the vocabulary. Run again with CUDA_LAUNCH_BLOCKING=1.",
)
EXCEPTION = Cause("error", Depth.EXCEPTION, "Read the traceback above this line in the log.")
ECHO = Cause("error", Depth.ECHO, EXCEPTION.advice)
CRASH = Cause("error", Depth.KILLED, "Native code crashed. Run again with PYTHONFAULTHANDLER=1 to see where.")
COMMUNICATION = Cause(
    "communication",
    Depth.PEER,
    "Read the other pods' logs for an earlier failure. If there is none, check the network with NCCL_DEBUG=INFO.",
)
LAUNCHER = Cause(
    "error", Depth.LAUNCHER, "No error in this log explains it. Read the logs of any other pods and ranks."
)
STOPPED = Cause("incomplete", Depth.STOPPED, "It was stopped from outside. Check the pod's events, and run it again.")
CUT_OFF = Cause(
    "incomplete", Depth.STOPPED, "If the run is over, fetch its whole log; if the log is whole, check the pod's events."
)

PLATFORM_ADVICE: dict[Outcome, str] = {
    "host-oom": HOST_OOM.advice,
    "storage": DISK.advice,
    "timed-out": "See the end of the log for where it hung. If it was only slow, raise --timeout or FMS_PERF_PATIENCE.",
    "evicted": "The cluster took the pod away. Run it again.",
    "image-not-pulled": "Check the image's name and the namespace's pull secret.",
    "unschedulable": "Ask for fewer resources, or check node selectors, tolerations and quotas.",
    "not-installed": "Check the package's name and version, and that the pod can reach a package index.",
    "over-budget": "Raise --budget.",
    "invalid-config": SETTING.advice,
    "dependency": DEPENDENCY.advice,
    "access": ACCESS.advice,
}
_POD_REASONS: dict[str, Outcome] = {
    "OOMKilled": "host-oom",
    "Evicted": "evicted",
    "DeadlineExceeded": "timed-out",
    "FailedScheduling": "unschedulable",
    "Unschedulable": "unschedulable",
}

# The first match wins, so the narrower text of two stands first: a full /dev/shm also says "No space left on device".
_TEXTS = [
    (
        STOPPED,
        r"^KeyboardInterrupt|SignalException|Received .{0,20}death signal|exitcode ?: -(15|2)\b"
        r"|Signals.SIG(TERM|INT)|return code = -15|^Terminated$|CANCELLED AT",
    ),
    (
        KILLED,
        r"exitcode ?: -9\b|Signal 9 \(SIGKILL\)|died with <Signals.SIGKILL|killed by signal: Killed"
        r"|return code = -9\b|exit (status|code):? 137\b|^Killed$|: +\d+ Killed\b|on signal 9\b",
    ),
    (
        SHARED_MEMORY,
        r"[Bb]us error|out of shared memory|unable to write to file <|SIGBUS|exitcode ?: -7\b|shared memory segment"
        r"|/dev/shm\b.*(No space|failed)|(No space|[Ff]ailed).*/dev/shm\b|unable to allocate shared memory",
    ),
    (
        CRASH,
        r"SIGSEGV|exitcode ?: -(11|4)\b|Segmentation fault|Illegal instruction|Fatal Python error",
    ),
    (
        COMPILER,
        r"(?i:(find|no|working) (a )?(working )?(C|C\+\+|CUDA) compiler)|InvalidCxxCompiler|Python\.h: No such"
        r"|(directory|[Cc]ommand|execute):? \[?'(\S*/|\S*-)?(gcc|g\+\+|cc|c\+\+|clang|nvcc|ninja)'|Ninja is required"
        r"|CUDA_HOME (does not exist|environment variable is not set)|\['which', 'c\+\+'\]",
    ),
    (
        DRIVER,
        r"driver on your system is too old|driver version is insufficient|unsatisfied condition: cuda"
        r"|unsupported display driver|forward compatibility was attempted|compiled with an unsupported toolchain"
        r"|[Dd]river/library version mismatch|requires a newer (CUDA )?driver|cudaErrorInsufficientDriver"
        r"|kernel image is invalid|PTX JIT comp\w+ failed|[Uu]nsupported (PTX |\.)version"
        r"|not supported in the installed CUDA driver"
        r"|(?i:cuda_?error_?((invalid|unsupported)_?(kernel)?(image|ptx)|call_?requires_?newer|system_?driver))",
    ),
    (
        LAUNCHER,
        r"ChildFailedError|CalledProcessError|ProcessExitedException|ProcessRaisedException|failed \(exitcode"
        r"|exits with return code|terminate called|Aborted",
    ),
    (
        HOST_OOM,
        r"DefaultCPUAllocator|(?<![A-Za-z])_?(Array)?MemoryError|Cannot allocate memory|std::bad_alloc|OOMKilled"
        r"|oom[-_]kill|Out of memory: Killed|node running low on memory",
    ),
    (
        GPU_OOM,
        r"OutOfMemoryError|(?i:(CUDA|HIP|GPU|XPU)\b.{0,40}out of memory)"
        r"|(CUBLAS|CUDNN|CUSOLVER)_STATUS_ALLOC_FAILED|CUDA_ERROR_OUT_OF_MEMORY|cudaErrorMemoryAllocation"
        r"|Failed to CUDA (c|m)alloc|No executable batch size found",
    ),
    (
        DISK,
        r"No space left on device|StorageFull|PytorchStreamWriter failed|unexpected pos \d|Not enough disk space"
        r"|[Qq]uota exceeded|Errno (28|122)\]|ENOSPC",
    ),
    (
        EXPERT_PARALLEL,
        r"not divisible by ep_|cannot find scattermoe modules",
    ),
    (SETTING, r"(Arguments|SFTConfig)\.__init__\(\) got an unexpected keyword"),
    (
        DEPENDENCY,
        r"ModuleNotFoundError|ImportError|PackageNotFoundError|No module named|undefined symbol|Failed to import"
        r"|cannot open shared object|No acceleration framework package|An acceleration feature is requested"
        r"|FlashAttention2 has been toggled on|AttributeError: (partially initialized )?module "
        r"|binary incompatibility|got an unexpected keyword argument|does not recognize this architecture"
        r"|no kernel image is available|operator torchvision::"
        r"|GLIBC(XX)?_\d",
    ),
    (
        ACCESS,
        r"[Gg]ated ?[Rr]epo|\b40[13] (Client Error|Forbidden|Unauthorized)|not a valid model identifier"
        r"|RepositoryNotFoundError|We couldn't connect to|LocalEntryNotFoundError|OfflineModeIsEnabled|AccessDenied"
        r"|NoCredentialsError|InvalidAccessKeyId|Invalid (user token|credentials)|HTTPS?ConnectionPool"
        r"|DatasetNotFoundError",
    ),
    (
        PERMISSION,
        r"PermissionError|Permission denied|Read-only file system",
    ),
    (
        DEVICE_ASSERT,
        r"device-side assert|Assertion `.*` failed|illegal memory access|uncorrectable ECC",
    ),
    (
        COMMUNICATION,
        r"collective operation timeout|before timing out|watchdog got stuck|taking the entire process down"
        r"|NCCL ([Ee]rror|communicator was aborted|operations have failed)|nccl[A-Z]\w+(Error|Usage)"
        r"|Dist(Backend|Network|Store)Error|Rendezvous\w*Error|socket has timed out|Socket Timeout"
        r"|waiting for clients|Connection (closed|reset) by (remote )?peer|gloo/transport|Gloo connectFullMesh"
        r"|server socket has failed to listen|Timed out (waiting|initializing process group)",
    ),
    (
        WORKER_DIED,
        r"DataLoader worker .* exited unexpectedly|abruptly died during map",
    ),
    (
        DIVERGED,
        r"(?i:loss scale already at minimum|found NaN in|loss (is|became) (nan|inf)|non-?finite (loss|grad))",
    ),
    (
        SETTING,
        r"not used by the HfArgumentParser|unrecognized arguments|arguments are required|error: argument "
        r"|invalid choice|is not a valid \w+, please select|not (be )?divisible by|must be (divisible|a multiple)"
        r"|does not support Flash Attention|FileNotFoundError|HFValidationError|ValidationError"
        r"|Target modules .* not found|doesn't support bf16|At most one of fp16|requires the save and eval"
        r"|Check batch related parameters|can't open file|Exception raised while parsing arguments"
        r"|Unable to load file:",
    ),
]
_RULES = [(cause, re.compile(pattern, re.MULTILINE)) for cause, pattern in _TEXTS]
# What an error quotes is often the user's data or command line.
_QUOTED = re.compile(r"(?<!Cuda failure )(?<!Cuda failure \d )(?<![\w])(?:'[^'\n]* [^'\n]*'|\"[^\"\n]* [^\"\n]*\")")


def of_pod(reason: str) -> Cause:
    """From a reason in a pod's status or events. A wait for a node may have ended, so any other cause comes first."""
    outcome = _POD_REASONS.get(reason, "image-not-pulled")
    depth = {"unschedulable": Depth.LAUNCHER, "image-not-pulled": Depth.SETUP}.get(outcome, Depth.RESOURCE)
    return Cause(outcome, depth, PLATFORM_ADVICE[outcome])


def of(message: str) -> Cause | None:
    """The cause that an error's own words name."""
    own_words = _QUOTED.sub("''", message)
    return next((cause for cause, pattern in _RULES if pattern.search(own_words)), None)
