"""The saved-module format: a zip of `module.json`, constants as `.npy`, and drivers' binaries.

A module with Python tasks also has their snapshot: `python.json`, and its arrays in `values/`. That
then lists the module's functions, and `module.json` has those of them, and of their stages, that
have types.

Nothing in it is a pickle. A reader must keep opening every version that was ever released.
"""

from __future__ import annotations

import importlib
import io
import json
import pkgutil
import zipfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import attrs
import numpy as np

from pxl.compiler.elements import check_identifier
from pxl.compiler.extents import Extent
from pxl.compiler.signature import Parameter, Role, Signature
from pxl.errors import BuildError
from pxl.files import replacing
from pxl.functions.definition import Code, Definition
from pxl.functions.function import Function
from pxl.functions.generic import Generic
from pxl.functions.recipe import Recipe
from pxl.functions.stage import Stage

VERSION = 2
MAX_UNPACKED = 1 << 30

_KINDS = {
    "c": "pxl.functions.c_code:CCode",
    "comprehension": "pxl.functions.comprehension:ComprehensionCode",
}
"""The class for each `Code.kind`. It goes by name, so a front end loads only if a file needs it."""


def save(path: Path, functions: Sequence[Function]) -> None:
    snapshot, tasks = None, []
    if any(isinstance(function, Generic) for function in functions):
        snapshot, tasks = importlib.import_module("pxl.functions.snapshots").take(functions)
        functions = snapshot.typed
    recipes = [function.recipe for function in functions]
    codes = list(dict.fromkeys(stage.definition.code for r in recipes for stage in r.stages))
    if not all(hasattr(code, "kind") for code in codes):
        raise TypeError("a Python task cannot be saved for one call's types: save the task itself")
    with replacing(path) as partial, zipfile.ZipFile(partial, "w", zipfile.ZIP_DEFLATED) as file:
        for number, code in enumerate(codes):
            _write_binaries(file, str(number), code.binaries)
        for number, task in enumerate(tasks):
            _write_binaries(file, f"task-{number}", task.binaries)
        for number, recipe in enumerate(recipes):
            for position, value in enumerate(recipe.constants.values()):
                _write_array(file, f"constants/{number}/{position}.npy", value)
        manifest: dict[str, Any] = {
            "version": VERSION,
            "codes": [{"kind": code.kind, **code.describe()} for code in codes],
            "functions": [_describe_recipe(recipe, codes) for recipe in recipes],
        }
        if snapshot:
            manifest["python"] = {"values": len(snapshot.arrays)}
            file.writestr("python.json", snapshot.text)
            for number, array in enumerate(snapshot.arrays):
                _write_array(file, f"values/{number}.npy", array)
        file.writestr("module.json", json.dumps(manifest, indent=1))


def load(path: Path) -> list[Function]:
    data = path.read_bytes()
    try:
        with zipfile.ZipFile(io.BytesIO(data)) as file:
            if sum(member.file_size for member in file.infolist()) > MAX_UNPACKED:
                raise BuildError(f"{path} would unpack to more than {MAX_UNPACKED >> 20} MiB")
            manifest = json.loads(file.read("module.json"))
            if manifest["version"] > VERSION:
                raise BuildError(
                    f"{path} has format {manifest['version']}, and this pxl reads up to "
                    f"{VERSION}: upgrade pxl"
                )
            codes = [_code(file, number, facts) for number, facts in enumerate(manifest["codes"])]
            typed = [
                Function(_recipe(file, number, facts, codes))
                for number, facts in enumerate(manifest["functions"])
            ]
            return _with_tasks(file, manifest["python"], typed) if "python" in manifest else typed
    except BuildError:
        raise
    except ModuleNotFoundError as error:
        raise BuildError(f"{path} uses the module {error.name}, which is not installed") from None
    except Exception as error:  # each decoder has exceptions of its own, and lists none
        raise BuildError(
            f"{path} is not a saved module, or is truncated or damaged ({error})"
        ) from None


def _write_array(file: zipfile.ZipFile, name: str, value: Any) -> None:
    with file.open(name, "w") as member:
        np.save(member, value, allow_pickle=False)


def _read_array(file: zipfile.ZipFile, name: str) -> Any:
    return np.load(io.BytesIO(file.read(name)), allow_pickle=False)


def _write_binaries(file: zipfile.ZipFile, owner: str, binaries: Mapping[str, Any]) -> None:
    for key, binary in list(binaries.items()):
        file.writestr(f"binaries/{owner}/{key}", binary() if callable(binary) else binary)


def _read_binaries(file: zipfile.ZipFile, owner: str) -> dict[str, bytes]:
    prefix = f"binaries/{owner}/"
    return {n.removeprefix(prefix): file.read(n) for n in file.namelist() if n.startswith(prefix)}


def _with_tasks(
    file: zipfile.ZipFile, facts: dict[str, Any], typed: list[Function]
) -> list[Function]:
    restoring = importlib.import_module("pxl.functions.restoring")  # it loads the Python front end
    arrays = [_read_array(file, f"values/{number}.npy") for number in range(facts["values"])]
    snapshot = restoring.Snapshot(file.read("python.json").decode(), arrays, typed)
    functions, tasks = restoring.restore(snapshot)
    for number, task in enumerate(tasks):
        task.binaries.update(_read_binaries(file, f"task-{number}"))
    return list(functions)


def _code(file: zipfile.ZipFile, number: int, facts: dict[str, Any]) -> Code:
    kind: type[Code] = pkgutil.resolve_name(_KINDS[facts.get("kind", "c")])  # version 1 has only C
    code = kind.restore(facts)
    code.binaries.update(_read_binaries(file, str(number)))
    return code


def _describe_recipe(recipe: Recipe, codes: list[Code]) -> dict[str, Any]:
    stages = [
        {
            "code": codes.index(d.code),
            "name": d.name,
            "task_shape": None
            if d.task_shape is None
            else [extent.text for extent in d.task_shape],
            "requirements": [[condition.text, message] for condition, message in d.requirements],
            "names": dict(stage.names),
            "lift": stage.lift,
        }
        for stage in recipe.stages
        for d in [stage.definition]
    ]
    signature = recipe.signature
    return {
        "name": signature.name,
        "kind": signature.kind,
        "parameters": [
            [p.name, p.role, [extent.text for extent in p.extents]] for p in signature.parameters
        ],
        "stages": stages,
        # A Python number or list rounds to a float parameter, and an array does not.
        "constants": [
            [name, isinstance(v, np.ndarray | np.generic)] for name, v in recipe.constants.items()
        ],
    }


def _recipe(file: zipfile.ZipFile, number: int, facts: dict[str, Any], codes: list[Code]) -> Recipe:
    check_identifier(facts["name"], "a function")
    stages = []
    for stage in facts["stages"]:
        if not 0 <= stage["lift"] <= 64:
            raise ValueError(f"a stage takes {stage['lift']} axes as tasks")
        shape = (
            None if stage["task_shape"] is None else tuple(map(Extent.parse, stage["task_shape"]))
        )
        needs = tuple(
            (Extent.parse(condition), message) for condition, message in stage["requirements"]
        )
        definition = Definition(codes[stage["code"]], stage["name"], shape, needs)
        stages.append(Stage(definition, stage["names"], int(stage["lift"])))
    used: dict[str, Parameter] = {name: p for stage in stages for name, p in stage.parameters}
    parameters = tuple(
        attrs.evolve(
            used[name], name=name, role=Role(role), extents=tuple(map(Extent.parse, extents))
        )
        for name, role, extents in facts["parameters"]
    )
    constants = {}
    for position, (name, typed) in enumerate(facts["constants"]):
        value = _read_array(file, f"constants/{number}/{position}.npy")
        constants[name] = value[()] if typed else value.tolist()
    return Recipe(Signature(facts["name"], parameters, facts["kind"]), tuple(stages), constants)
