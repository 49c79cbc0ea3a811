"""Kernel source text, and the parameter types that it declares."""

import re
from collections.abc import Mapping
from functools import cache
from importlib import resources
from itertools import product
from typing import NamedTuple

_KERNELS = resources.files("gpuclust.backend.cuda")


class KernelParameter(NamedTuple):
    """A kernel parameter or a field of a struct. `fields` is empty unless it is a struct."""

    name: str
    type: str
    pointer: bool
    fields: tuple["KernelParameter", ...] = ()


class Instance(NamedTuple):
    """One .cu file under one choice of macros."""

    name: str
    macros: tuple[tuple[str, str], ...]

    @classmethod
    def of(cls, name: str, options: Mapping[str, object]) -> "Instance":
        """The instance with these macros, which the file must list."""
        macros = {key: str(value) for key, value in options.items()}
        if macros not in instances(name):
            raise ValueError(f"{name}.cu has no listed instance {options}")
        return cls(name, tuple(sorted(macros.items())))

    def __str__(self) -> str:
        return " ".join([f"{self.name}.cu", *(f"{key}={value}" for key, value in self.macros)])


def every_instance() -> list[Instance]:
    """Every .cu file under every choice of macros that it lists."""
    return [Instance.of(name, options) for name in names() for options in instances(name)]


def read(name: str) -> str:
    """The text of one kernel file or header, without its includes pasted in."""
    return (_KERNELS / name).read_text(encoding="utf-8")


def names() -> list[str]:
    """Every .cu file, as `family/stem`."""
    return sorted(
        f"{folder.name}/{file.name.removesuffix('.cu')}"
        for folder in _KERNELS.iterdir()
        if folder.is_dir()
        for file in folder.iterdir()
        if file.name.endswith(".cu")
    )


def instances(name: str) -> list[dict[str, str]]:
    """The macros with which a .cu file may be compiled, from lines such as `// Instances: A=x|y B=z`."""
    found: list[dict[str, str]] = []
    for line in re.findall(r"^// Instances:(.*)", read(f"{name}.cu"), re.MULTILINE) or [""]:
        choices = dict(re.findall(r"(\w+)=(\S+)", line))
        combinations = product(*(values.split("|") for values in choices.values()))
        found += [dict(zip(choices, values, strict=True)) for values in combinations]
    return found


@cache
def text(name: str) -> str:
    """A .cu file with each header pasted in once, as CuPy's cache would not see a header change."""
    seen: set[str] = set()

    def paste(file: str) -> str:
        if file in seen:
            return ""
        seen.add(file)
        return re.sub(r'^#include "(.+)"$', lambda match: paste(match[1]), read(file), flags=re.MULTILINE)

    return paste(f"{name}.cu")


def signatures(source: str, options: Mapping[str, object]) -> dict[str, tuple[KernelParameter, ...]]:
    """The parameters of each KERNEL in `source`, with macros such as REAL resolved."""
    code = re.sub(r"//.*", "", source)
    macros = dict(re.findall(r"^#define (\w+) (\w+) *$", code, re.MULTILINE)) | dict(options)

    def parse(declaration: str) -> KernelParameter:
        match = re.fullmatch(r"(?:const )?(\w+)(\*?) (\w+)", " ".join(declaration.split()))
        if not match:
            raise TypeError(f"cannot read the kernel parameter {declaration!r}")
        c_type, star, name = match.groups()
        struct = re.search(rf"^struct {c_type} {{([^{{}}]*)}};", code, re.MULTILINE)
        fields = tuple(map(parse, struct[1].split(";")[:-1])) if struct else ()
        return KernelParameter(
            name=name, type=str(macros.get(c_type, c_type)), pointer=bool(star), fields=fields
        )

    found = re.findall(r"^KERNEL\(.*?\)\s+(\w+)\(([^)]*)\)", code, re.MULTILINE)
    return {name: tuple(map(parse, parameters.split(","))) for name, parameters in found}
