"""What each entry point imports."""

import ast
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
SAMPLER_ENTRY_POINTS = ["bench.gpu", "tests.gpu.test_on_device"]


def find_module_file(module_name):
    path = ROOT.joinpath(*module_name.split("."))
    return next((file for file in (path.with_suffix(".py"), path / "__init__.py") if file.is_file()), None)


def collect_imports(entry_points):
    """The syntax trees of the project modules that Python 3.12 would import, and the third-party package names."""
    trees, package_names, pending = {}, set(), list(entry_points)
    while pending:
        module_name = pending.pop()
        if file := find_module_file(module_name):
            if file not in trees:
                trees[file] = ast.parse(file.read_text(), file, feature_version=(3, 12))
                pending += [module_name.rpartition(".")[0]] * ("." in module_name)
                for node in trees[file].body:
                    if isinstance(node, ast.Import):
                        pending += [alias.name for alias in node.names]
                    elif isinstance(node, ast.ImportFrom):
                        pending += [node.module, *(f"{node.module}.{alias.name}" for alias in node.names)]
        else:
            package_names.add(module_name.partition(".")[0])
    return trees, package_names - sys.stdlib_module_names - {"rawmed", "bench", "tests"}


def test_gpu_target_parses_under_python_3_12():
    trees, _ = collect_imports(["setup", *SAMPLER_ENTRY_POINTS, "tests.gpu.test_pipeline"])
    assert ROOT / "rawmed" / "training" / "loop.py" in trees
    for file, tree in trees.items():
        nodes = list(ast.walk(tree))
        assert not any(getattr(node, "is_lazy", False) for node in nodes), file
        assert not {"frozendict", "sentinel"} & {node.id for node in nodes if isinstance(node, ast.Name)}, file


def test_gpu_kernels_and_benchmark_need_only_torch():
    assert collect_imports(SAMPLER_ENTRY_POINTS)[1] == {"numpy", "pytest", "torch", "triton"}


@pytest.mark.parametrize(
    ("command", "unused_packages"),
    [
        ("--help", {"pydantic", "pyarrow", "duckdb", "torch"}),
        ("status {run}", {"duckdb", "torch", "dask", "scipy"}),
        ("prepare simulated --data {data} --out {output}", {"torch", "xgboost", "dask", "tokenizers"}),
        ("generate {run} -n 20", {"xgboost", "distributed", "tokenizers", "transformers", "triton"}),
        ("evaluate {run} --only fidelity", {"torch", "distributed", "tokenizers"}),
    ],
)
def test_command_skips_unused_imports(command, unused_packages, trained_copy, simulated, tmp_path):
    arguments = [word.format(run=trained_copy, data=simulated, output=tmp_path / "new") for word in command.split()]
    script = "import atexit, sys; atexit.register(lambda: print(*sys.modules)); from rawmed.cli import main; main()"
    result = subprocess.run([sys.executable, "-c", script, *arguments], capture_output=True, text=True, check=True)
    assert not unused_packages & set(result.stdout.splitlines()[-1].split())
