"""Compile each kernel file to the PTX and the machine code that the binary embeds. Needs no GPU or CUDA toolkit.

pip install -r kernels/requirements.txt
python kernels/build.py           # update kernels/ptx/ and kernels/cubin/
python kernels/build.py --check   # fail if either is stale, or a kernel does not assemble or fit in shared memory
"""

import argparse
import ctypes
import os
import re
import shutil
import struct
import subprocess
import sys
import sysconfig
import tempfile
import zlib
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import zstandard

KERNELS = Path(__file__).parent
NVIDIA_PACKAGES = Path(sysconfig.get_path("purelib")) / "nvidia"
PTXAS = NVIDIA_PACKAGES / "cuda_nvcc" / "bin" / "ptxas"
# Fused multiply-adds would round differently from the CPU, and so change the trees.
OPTIONS = ["--gpu-architecture=compute_75", "--std=c++17", "--fmad=false", f"--include-path={KERNELS}"]
# In ascending order. Ada cards run the code for sm_86. For any other card, the driver compiles the PTX.
ARCHITECTURES = ["sm_75", "sm_80", "sm_86", "sm_90", "sm_100", "sm_120"]
ZSTD_LEVEL = 19


def compile_ptx(source: Path, options: list[str]) -> str:
    libraries = NVIDIA_PACKAGES / "cuda_nvrtc" / "lib"
    ctypes.CDLL(str(libraries / "libnvrtc-builtins.so.12.0"))
    nvrtc = ctypes.CDLL(str(libraries / "libnvrtc.so.12"))
    program = ctypes.c_void_p()
    # The macro, from shared.cuh, fails to compile if a kernel's parameters are not those that the host passes.
    code = source.read_bytes() + f"CHECK_SIGNATURES_{source.stem}\n".encode()
    nvrtc.nvrtcCreateProgram(ctypes.byref(program), code, source.name.encode(), 0, None, None)
    arguments = (ctypes.c_char_p * len(options))(*(option.encode() for option in options))
    failed = nvrtc.nvrtcCompileProgram(program, len(options), arguments)

    def fetch(output_name: str) -> str:
        size = ctypes.c_size_t()
        getattr(nvrtc, f"nvrtcGet{output_name}Size")(program, ctypes.byref(size))
        text = ctypes.create_string_buffer(size.value)
        getattr(nvrtc, f"nvrtcGet{output_name}")(program, text)
        return text.value.decode()

    log = fetch("ProgramLog")
    if failed or log:
        sys.exit(log or f"{source.name} did not compile")
    return without_unused_constants(fetch("PTX"))


def without_unused_constants(ptx: str) -> str:
    """NVRTC emits every constant in the headers. If the unused ones stayed, adding one would change every PTX file."""
    mentions = Counter(re.findall(r"\w+", ptx))
    definition = re.compile(r"^\.global \.align \d+ \.\w+ (\w+)\b.*;\n", re.MULTILINE)
    return definition.sub(lambda match: match[0] if mentions[match[1]] > 1 else "", ptx)


def assemble(ptx: Path, architecture: str) -> tuple[bytes, str]:
    """Return the cubin, and the assembler's report of each kernel's registers and spills."""
    with tempfile.TemporaryDirectory() as folder:
        cubin = Path(folder, "kernels.cubin")
        # Newer cubins record the command line. So ptxas gets bare file names, which are the same on every machine.
        shutil.copyfile(ptx, Path(folder, ptx.name))
        command = [str(PTXAS), "-v", f"-arch={architecture}", "-o", cubin.name]
        process = subprocess.run([*command, ptx.name], cwd=folder, capture_output=True, text=True, check=False)
        if process.returncode:
            sys.exit(process.stderr)
        return cubin.read_bytes(), process.stderr


def archive_body(ptx: Path) -> bytes:
    """Assemble the PTX for each architecture. Return each one's number, cubin length and cubin, not yet compressed.

    src/engine/backend/cuda/driver/machine_code.rs reads the archive.
    """
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        results = list(pool.map(lambda architecture: assemble(ptx, architecture), ARCHITECTURES))
    records = b""
    for architecture, (cubin, report) in zip(ARCHITECTURES, results, strict=True):
        if architecture == "sm_75":
            check_shared_memory(ptx.read_text(), report)
        records += struct.pack("<II", int(architecture.removeprefix("sm_")), len(cubin)) + cubin
    return records


def archive_header(ptx: Path) -> bytes:
    return struct.pack("<I", zlib.crc32(ptx.read_bytes()))


def is_current(archive: Path, ptx: Path, reassemble: bool) -> bool:
    """Whether the archive says that it was made from this PTX. With `reassemble`, its cubins are compared too."""
    header = archive_header(ptx)
    if not archive.exists() or not archive.read_bytes().startswith(header):
        return False
    return not reassemble or zstandard.decompress(archive.read_bytes()[len(header) :]) == archive_body(ptx)


def check_shared_memory(ptx: str, report: str) -> None:
    """Exit if a kernel has both static and dynamic shared memory, since the dynamic takes all of Turing's 64 KiB."""
    dynamic_arrays = re.findall(r"\.extern \.shared .* (\w+)\[\];", ptx)
    ptx_by_kernel = {entry.partition("(")[0]: entry for entry in ptx.split(".entry ")[1:]}
    for kernel_report in report.split("Compiling entry function '")[1:]:
        name, static_size = kernel_report.partition("'")[0], re.search(r"(\d+) bytes smem", kernel_report)
        if static_size and any(re.search(rf"\b{array}\b", ptx_by_kernel[name]) for array in dynamic_arrays):
            sys.exit(f"{name} has {static_size[1]} bytes of static shared memory, for which sm_75 has no room")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--check", action="store_true", help="compare with the committed PTX and machine code")
    parser.add_argument("--report", choices=ARCHITECTURES, help="print registers and spills")
    args = parser.parse_args()
    for source in sorted(KERNELS.rglob("*.cu")):
        ptx_file = KERNELS / "ptx" / f"{source.stem}.ptx"
        ptx = compile_ptx(source, [*OPTIONS, f"--include-path={source.parent}"])
        if not ptx_file.exists() or ptx_file.read_text() != ptx:
            if args.check:
                sys.exit(f"{ptx_file} is stale: run python kernels/build.py")
            ptx_file.write_text(ptx)
        archive = KERNELS / "cubin" / f"{source.stem}.cubins"
        if not is_current(archive, ptx_file, reassemble=args.check):
            if args.check:
                sys.exit(f"{archive} is stale: delete it, and run python kernels/build.py")
            archive.write_bytes(archive_header(ptx_file) + zstandard.compress(archive_body(ptx_file), ZSTD_LEVEL))
        if args.report:
            _, report = assemble(ptx_file, args.report)
            print(report)


if __name__ == "__main__":
    main()
