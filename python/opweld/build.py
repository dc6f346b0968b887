"""Compiles a user's sources into one library file, in a cache that is keyed by content."""

from __future__ import annotations

import contextlib
import fcntl
import hashlib
import json
import os
import re
import shlex
import shutil
import subprocess
import tempfile
import time
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from opweld._diagnostics import digest_errors
from opweld._native import PREFIX
from opweld._native._core import Error

SOURCE_SUFFIXES = (".cpp", ".cc", ".cxx", ".cu")
DEFAULT_ARCHITECTURES = "75-real;80;90a-real"
# As in opweld_add_library, which says why.
LINKER_OPTIONS = "-Wl,--gc-sections,-z,defs,-z,nodelete,-Bsymbolic"
# What the compilers read besides their arguments.
TOOL_VARIABLES = (
    "CPATH",
    "CPLUS_INCLUDE_PATH",
    "LIBRARY_PATH",
    "NVCC_APPEND_FLAGS",
    "NVCC_CCBIN",
    "NVCC_PREPEND_FLAGS",
)

INCLUDE = PREFIX / "include"
CORE = PREFIX / "lib" / "libopweld_core.a"
KERNELS = PREFIX / "lib" / "libopweld_kernels.a"
CUDART = PREFIX / "lib" / "libcudart_static.a"
EXPORTS = PREFIX / "lib" / "cmake" / "opweld" / "exports.ld"


def cache_root() -> Path:
    if chosen := os.environ.get("OPWELD_CACHE"):
        return Path(chosen).resolve()
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "opweld"


def find_compiler() -> list[str]:
    words = shlex.split(os.environ.get("CXX") or "c++")
    program = shutil.which(words[0])
    if program is None:
        raise Error(f"building needs a C++20 compiler, and {words[0]!r} was not found; set CXX")
    return [program, *words[1:]]


def find_nvcc() -> str | None:
    home = os.environ.get("CUDA_HOME", "/usr/local/cuda")
    if chosen := os.environ.get("CUDACXX"):
        return shutil.which(chosen)
    return shutil.which("nvcc") or shutil.which(f"{home}/bin/nvcc")


def run_tool(command: Sequence[str | Path], what: str) -> None:
    done = subprocess.run(command, capture_output=True, text=True, errors="replace", check=False)
    if done.returncode != 0:
        raise Error(f"{what} failed:{digest_errors(done.stdout + done.stderr)}")


def cached(name: str, key: Iterable[str], make: Callable[[Path], Iterable[Path]]) -> Path:
    """The file called `name` for this key. `make` writes it, and returns the files it read.

    It is made again when any of those changes. Two processes that ask at once make it once.
    """
    folder = cache_root() / _digest(os.fsencode(part) for part in (name, *key))
    folder.mkdir(parents=True, exist_ok=True)
    manifest = folder / "inputs.json"

    def place(inputs: Iterable[str]) -> Path:
        return folder / _digest(Path(file).read_bytes() for file in inputs) / name

    with _locked(folder / "lock"):
        with contextlib.suppress(OSError, ValueError):
            if (found := place(json.loads(manifest.read_text()))).exists():
                return found
        with tempfile.TemporaryDirectory(dir=folder) as scratch:
            made = Path(scratch) / name
            while True:
                started = time.time_ns()
                inputs = sorted({str(file) for file in make(made)})
                target = place(inputs)
                # A file saved during the build would put old code under the new content's key.
                if not any(started < os.stat(f).st_ctime_ns < time.time_ns() for f in inputs):
                    break
            target.parent.mkdir(exist_ok=True)
            if not target.exists():
                made.replace(target)
        manifest.write_text(json.dumps(inputs))
        return target


def identify(program: str) -> str:
    """Changes when a tool is upgraded, without the cost of running it."""
    real = Path(program).resolve()
    return f"{real} {real.stat().st_size} {real.stat().st_mtime_ns}"


def find_sources(path: Path) -> list[Path]:
    if not path.exists():
        raise Error(f"expected a folder, a source file or a library, and {path} does not exist")
    files = sorted(path.iterdir()) if path.is_dir() else [path]
    sources = [f for f in files if f.suffix in SOURCE_SUFFIXES and not f.name.startswith(".")]
    if not sources:
        has_header = any(file.suffix in (".h", ".hpp", ".cuh") for file in files)
        raise Error(
            f"expected {', '.join(SOURCE_SUFFIXES)} sources or a .so library, got {path}"
            + "; a header needs a .cpp file that includes it" * has_header
        )
    return sources


def build(path: Path, *, flags: Sequence[str] = (), safety_runtime_only: bool = False) -> Path:
    """Build a source file, or those directly in a folder. Returns the library, in the cache."""
    if isinstance(flags, str):
        raise Error(f"flags must be a list of strings, such as ['-DFAST'], got {flags!r}")
    path = path.resolve()
    sources = find_sources(path)
    compiler = find_compiler()
    nvcc = find_nvcc() if any(source.suffix == ".cu" for source in sources) else None
    if nvcc is None and any(source.suffix == ".cu" for source in sources):
        sources = [source for source in sources if source.suffix != ".cu"]
        if not sources:
            raise Error(f"{path} has only .cu sources, and nvcc was not found; set CUDACXX")
        warnings.warn(f"nvcc was not found, so {path} gets no CUDA kernels", stacklevel=2)

    exports = EXPORTS.with_stem("exports-safety-runtime") if safety_runtime_only else EXPORTS
    link_flags = [flag for flag in flags if flag.startswith(("-l", "-L", "-Wl,"))]
    compile_flags = [flag for flag in flags if flag not in link_flags]
    common = ["-std=c++20", "-O3", "-DNDEBUG", f"-I{INCLUDE}"]
    host = ["-fPIC", "-fvisibility=hidden"]
    cxx = [*compiler, *common, *host, *compile_flags]
    cuda = [*_nvcc_command(nvcc, [*host, *compile_flags]), *common] if nvcc else []

    def make(library: Path) -> set[Path]:
        def compile_one(source: Path) -> set[Path]:
            output = library.parent / f"{source.name}.o"
            rules = output.with_suffix(".d")
            command = cuda if source.suffix == ".cu" else cxx
            run_tool(
                [*command, "-MMD", "-MF", rules, "-MT", "o", "-c", source, "-o", output],
                f"compiling {source}",
            )
            return prerequisites(rules)

        with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
            read = set().union(*pool.map(compile_one, sources))
        calls_builtin = any(INCLUDE / "opweld" / "ops" in file.parents for file in read)
        command: list[str | Path] = [*compiler, "-shared", *compile_flags, "-o", library, exports]
        command += [library.parent / f"{source.name}.o" for source in sources]
        if calls_builtin:
            command += ["-Wl,--whole-archive", KERNELS, "-Wl,--no-whole-archive"]
        command += [CORE, *link_flags]
        if nvcc:
            command += [_cudart_of(nvcc)]
        elif calls_builtin and CUDART.exists():
            command += [CUDART]
        command += ["-ldl", "-lrt", "-pthread", LINKER_OPTIONS]
        run_tool(command, f"linking {path}")
        return read | {CORE, exports} | ({KERNELS} if calls_builtin else set())

    tools = [identify(program) for program in (compiler[0], nvcc) if program]
    # Relative paths among the flags mean something else in another folder.
    place = os.getcwd() if flags else ""
    variables = [os.environ.get(name, "") for name in TOOL_VARIABLES]
    key = [*tools, *variables, *cxx, *cuda, *link_flags, place, *map(str, sources)]
    suffix = "_safety_runtime" if safety_runtime_only else ""
    return cached(f"lib{path.stem}{suffix}.so", key, make)


def _nvcc_command(nvcc: str, flags: Sequence[str]) -> list[str]:
    command = [nvcc, "--expt-relaxed-constexpr", "--threads", "0"]
    if host_compiler := os.environ.get("CUDAHOSTCXX"):
        command += ["-ccbin", host_compiler]
    for flag in flags:
        command += [flag] if flag.startswith(("-D", "-U", "-I", "-O")) else ["-Xcompiler", flag]
    chosen = os.environ.get("OPWELD_CUDA_ARCHITECTURES") or DEFAULT_ARCHITECTURES
    for entry in re.split(r"[;, ]+", chosen.strip()):
        match = re.fullmatch(r"(\d+[af]?)(-real|-virtual)?", entry)
        if match is None:
            raise Error(
                f"OPWELD_CUDA_ARCHITECTURES must be like {DEFAULT_ARCHITECTURES}, got {chosen}"
            )
        kinds = {"-real": ["sm"], "-virtual": ["compute"], None: ["sm", "compute"]}[match[2]]
        command += [f"-gencode=arch=compute_{match[1]},code={kind}_{match[1]}" for kind in kinds]
    return command


def _cudart_of(nvcc: str) -> Path | str:
    root = Path(nvcc).resolve().parent.parent
    for pattern in ("lib64", "lib", "targets/*/lib"):
        for found in root.glob(f"{pattern}/libcudart_static.a"):
            return found
    return "-lcudart_static"


def prerequisites(rules: Path) -> set[Path]:
    text = os.fsdecode(rules.read_bytes()).replace("\\\n", " ").partition(":")[2]
    words = re.findall(r"(?:\\.|\S)+", text)
    return {Path(re.sub(r"\\(.)", r"\1", word).replace("$$", "$")).resolve() for word in words}


def _digest(parts: Iterable[bytes]) -> str:
    digest = hashlib.sha256()
    for part in parts:
        digest.update(len(part).to_bytes(8, "little") + part)
    return digest.hexdigest()[:24]


@contextlib.contextmanager
def _locked(path: Path) -> Iterator[None]:
    with path.open("w") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        yield
