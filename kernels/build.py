"""Compile each kernel file to the PTX that the binary embeds. Needs no GPU and no CUDA toolkit.

pip install -r kernels/requirements.txt
python kernels/build.py           # rewrite kernels/ptx/
python kernels/build.py --check   # fail if kernels/ptx/ is stale, or does not assemble or fit
"""

import argparse
import ctypes
import os
import re
import subprocess
import sys
import sysconfig
from pathlib import Path

KERNELS = Path(__file__).parent
NVIDIA = Path(sysconfig.get_path("purelib")) / "nvidia"
# Fused multiply-adds would round differently from the CPU, and so change the trees.
OPTIONS = ["--gpu-architecture=compute_75", "--std=c++17", "--fmad=false", f"--include-path={KERNELS}"]
ARCHITECTURES = ["sm_75", "sm_80", "sm_90"]


def compile_ptx(source: Path, options: list[str]) -> str:
    libraries = NVIDIA / "cuda_nvrtc" / "lib"
    ctypes.CDLL(str(libraries / "libnvrtc-builtins.so.12.0"))
    nvrtc = ctypes.CDLL(str(libraries / "libnvrtc.so.12"))
    program = ctypes.c_void_p()
    # The macro, from shared.cuh, fails to compile if a kernel's parameters are not those that the host passes.
    code = source.read_bytes() + f"CHECK_SIGNATURES_{source.stem}\n".encode()
    nvrtc.nvrtcCreateProgram(ctypes.byref(program), code, source.name.encode(), 0, None, None)
    arguments = (ctypes.c_char_p * len(options))(*(option.encode() for option in options))
    failed = nvrtc.nvrtcCompileProgram(program, len(options), arguments)

    def fetch(what: str) -> str:
        size = ctypes.c_size_t()
        getattr(nvrtc, f"nvrtcGet{what}Size")(program, ctypes.byref(size))
        text = ctypes.create_string_buffer(size.value)
        getattr(nvrtc, f"nvrtcGet{what}")(program, text)
        return text.value.decode()

    log = fetch("ProgramLog")
    if failed or log:
        sys.exit(log or f"{source.name} did not compile")
    return fetch("PTX")


def assemble(ptx: Path, architecture: str) -> str:
    """Return the assembler's report of each kernel's registers and spills."""
    command = [str(NVIDIA / "cuda_nvcc" / "bin" / "ptxas"), "-v", f"-arch={architecture}", "-o", os.devnull, str(ptx)]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    if done.returncode:
        sys.exit(done.stderr)
    return done.stderr


def check_shared_memory(ptx: str, report: str) -> None:
    """A kernel with dynamic shared memory is launched with all 64 KiB that Turing has, so it can declare none."""
    dynamic = re.findall(r"\.extern \.shared .* (\w+)\[\];", ptx)
    bodies = {entry.partition("(")[0]: entry for entry in ptx.split(".entry ")[1:]}
    for entry in report.split("Compiling entry function '")[1:]:
        name, static = entry.partition("'")[0], re.search(r"(\d+) bytes smem", entry)
        if static and any(re.search(rf"\b{array}\b", bodies[name]) for array in dynamic):
            sys.exit(f"{name} has {static[1]} bytes of static shared memory, for which sm_75 has no room")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--check", action="store_true", help="compare with the committed PTX and assemble it")
    parser.add_argument("--report", choices=ARCHITECTURES, help="print registers and spills")
    args = parser.parse_args()
    for source in sorted(KERNELS.rglob("*.cu")):
        target = KERNELS / "ptx" / f"{source.stem}.ptx"
        ptx = compile_ptx(source, [*OPTIONS, f"--include-path={source.parent}"])
        if not target.exists() or target.read_text() != ptx:
            if args.check:
                sys.exit(f"{target} is stale: run python kernels/build.py")
            target.write_text(ptx)
        for architecture in ARCHITECTURES if args.check else []:
            check_shared_memory(ptx, assemble(target, architecture))
        if args.report:
            print(assemble(target, args.report))


if __name__ == "__main__":
    main()
