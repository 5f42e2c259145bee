"""Builds the kernels. They take plain buffers and do not link against torch."""

import shutil
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext
from setuptools.errors import CompileError


def sources(pattern: str) -> list[str]:
    return sorted(map(str, Path("csrc").glob(pattern)))


class BuildKernels(build_ext):
    def build_extension(self, extension: Extension) -> None:
        if extension is not cuda:
            return super().build_extension(extension)
        library = Path(self.get_ext_fullpath(cuda.name))
        library.parent.mkdir(parents=True, exist_ok=True)
        options = ["-O3", "-std=c++17", "-arch=all-major", "-shared", "-Xcompiler", "-fPIC"]
        if subprocess.run(["nvcc", *options, *cuda.sources, "-o", library], check=False).returncode:
            raise CompileError("nvcc failed, so the draw on a GPU will use PyTorch")


# Apple's compiler has no OpenMP; there the kernels use one thread and shards give the parallelism.
openmp = ["-fopenmp"] if sys.platform == "linux" else []
# torch ships the pybind11 headers too, so `make gpu` builds on an offline node without that package.
headers = Path((find_spec("pybind11") or find_spec("torch")).origin).with_name("include")
cpu = Extension(
    "rawmed.kernels._native",
    sources("*.cpp"),
    depends=sources("*.h"),
    include_dirs=[str(headers)],
    language="c++",
    extra_compile_args=["-O3", "-std=c++17", "-fvisibility=hidden", "-g0", "-ffp-contract=fast", "-Wno-psabi", *openmp],
    extra_link_args=openmp,
)
cuda = Extension("rawmed.kernels._cuda", sources("*.cu"), optional=True)

setup(ext_modules=[cpu, cuda] if shutil.which("nvcc") else [cpu], cmdclass={"build_ext": BuildKernels})
