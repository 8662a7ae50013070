"""Which cells of a matrix run: the user's `require` rules, and built-in ones for what could never work."""

import ast
import functools
import operator
from collections.abc import Callable, Collection, Mapping
from typing import Any

import simpleeval
from pydantic import BaseModel
from pydantic.alias_generators import to_snake

from fms_perf.errors import UsageError
from fms_perf.spec.benchmark import Spec
from fms_perf.spec.paths import field_path

ConfigOf = Callable[[str], Mapping[str, Any] | None]
"""Gives the config.json of a model, or None if it cannot be had."""

MAX_WORK = 4_000_000
"""Terms evaluated over all rules and cells: a few seconds at most."""
BATCH_ARGUMENTS = ("per_device_train_batch_size", "gradient_accumulation_steps")

# What the model families call their number of experts.
_EXPERT_KEYS = ("num_local_experts", "num_experts", "n_routed_experts")
_WORDS = {"true": True, "false": False, "null": None}
_FUNCTIONS = {"min": min, "max": max, "abs": abs, "len": len}
_snake = functools.lru_cache(to_snake)


def _on_numbers(operation: Callable[[Any, Any], Any]) -> Callable[[Any, Any], Any]:
    """Arithmetic that cannot build a long text or a huge number."""

    def checked(left: Any, right: Any) -> Any:
        for value in left, right:
            if not isinstance(value, int | float) or abs(value) > 1e30:
                raise TypeError(f"arithmetic needs numbers up to 1e30, not {value!r:.40}")
        return operation(left, right)

    return checked


_ARITHMETIC = {ast.Add: "add", ast.Sub: "sub", ast.Mult: "mul", ast.Div: "truediv"}
_ARITHMETIC |= {ast.FloorDiv: "floordiv", ast.Mod: "mod"}
_TESTS = (ast.Eq, ast.NotEq, ast.Lt, ast.LtE, ast.Gt, ast.GtE, ast.In, ast.NotIn, ast.Is, ast.IsNot, ast.Not, ast.USub)
_OPERATORS: dict[type, Any] = {node: _on_numbers(getattr(operator, name)) for node, name in _ARITHMETIC.items()}
_OPERATORS |= {node: simpleeval.DEFAULT_OPERATORS[node] for node in _TESTS}
_SYNTAX = (ast.BinOp, ast.BoolOp, ast.UnaryOp, ast.Compare, ast.IfExp, ast.And, ast.Or, ast.Constant, ast.Name)
_ALLOWED = {*_OPERATORS, *_SYNTAX, ast.Load, ast.List, ast.Tuple, ast.Subscript, ast.Call}


class _JoinPaths(ast.NodeTransformer):
    """Makes `args.packing` one name, so that a rule never reaches the attributes of an object."""

    def visit_Attribute(self, node: ast.Attribute) -> ast.AST:
        owner = self.visit(node.value)
        return ast.Name(f"{owner.id}.{node.attr}", ast.Load()) if isinstance(owner, ast.Name) else node


class _Rule:
    def __init__(self, text: str) -> None:
        self.text = text
        try:
            self.tree = _JoinPaths().visit(ast.parse(text.strip(), mode="eval").body)
        except SyntaxError, ValueError, RecursionError, MemoryError:
            raise self.error("is not an expression such as `gpus * nodes <= 8 and model != 'x'`") from None
        nodes = list(ast.walk(self.tree))
        called = {node.func for node in nodes if isinstance(node, ast.Call)}
        if any(type(node) not in _ALLOWED for node in nodes) or any(
            getattr(function, "id", None) not in _FUNCTIONS for function in called
        ):
            raise self.error("may use only + - * / // %, comparisons, in, and, or, not, if, min, max, abs and len")
        self.terms = sum(isinstance(node, ast.expr) for node in nodes)
        names = (node.id for node in nodes if isinstance(node, ast.Name) and node not in called)
        self.names = [name for name in names if name not in _WORDS]

    def error(self, problem: str) -> UsageError:
        return UsageError(f"The rule `{self.text}` {problem}.")


class Requirements:
    """The `require` rules of one matrix. `labels` are its dimensions that are not fields."""

    def __init__(self, texts: Collection[str], labels: Collection[str], cells: int) -> None:
        self._rules = [_Rule(text) for text in texts]
        self._labels = labels
        self._work = 0
        self._charge(cells * sum(rule.terms for rule in self._rules))
        self._evaluator = simpleeval.EvalWithCompoundTypes(_OPERATORS, dict(_FUNCTIONS))

    def check_names(self, paths: Collection[str], spec: Spec) -> None:
        """A name that neither the spec nor any of these paths gives a value is a typing mistake, not a null."""
        varied = {field_path(path) for path in paths}
        for rule in self._rules:
            for name in rule.names:
                keys = field_path(name)
                if name in self._labels or any(keys[: len(path)] == path[: len(keys)] for path in varied):
                    continue
                if _field(spec, keys, default=rule) is rule:
                    raise rule.error(f"uses {name}, which is no field and is not set by the workload or the matrix")

    def unmet(self, spec: Spec, key: Mapping[str, Any]) -> str | None:
        """The first rule that a cell does not meet."""
        for rule in self._rules:
            values = [key.get(name) if name in self._labels else _field(spec, field_path(name)) for name in rule.names]
            self._charge(sum(len(repr(value)) // 16 if isinstance(value, str) else _size(value) for value in values))
            self._evaluator.names = _WORDS | dict(zip(rule.names, values, strict=True))
            try:
                if not self._evaluator.eval(rule.text, rule.tree):
                    return rule.text
            except (simpleeval.InvalidExpression, ArithmeticError, LookupError, TypeError, ValueError) as error:
                given = ", ".join(f"{name}={value!r:.40}" for name, value in zip(rule.names, values, strict=True))
                raise rule.error(f"cannot be evaluated with {given or 'these values'}: {error}") from None
            except RecursionError:
                raise rule.error("is nested too deeply") from None
        return None

    def _charge(self, terms: int) -> None:
        self._work += terms
        if self._work > MAX_WORK:
            raise UsageError(f"The rules take over {MAX_WORK:,} terms to check over all cells. Use fewer or shorter.")


def _size(value: Any) -> int:
    return 0 if value is None or isinstance(value, int | float) else len(repr(value))


def _field(node: Any, keys: tuple[str, ...], default: Any = None) -> Any:
    for key in keys:
        if isinstance(node, BaseModel):
            node, key = vars(node), "model_settings" if key == "modelConfig" else _snake(key)
        if not isinstance(node, dict) or key not in node:
            return default
        node = node[key]
    return node


def split_batch(spec: Spec, effective: Any) -> dict[str, int]:
    """The argument that makes an optimizer step this many samples. ValueError if there is none.

    With a per-device batch given, that is the accumulation; otherwise it is the per-device batch.
    """
    args = spec.workload.args
    given, derived = BATCH_ARGUMENTS
    if args.get(given) is None:
        given, derived = derived, given
    factor = 1 if args.get(given) is None else args[given]
    for name, value in ("effectiveBatch", effective), (given, factor):
        if type(value) is not int or value < 1:
            raise ValueError(f"{name} must be a whole number above 0, but it is {value!r:.40}")
    processes = _processes(spec)
    if effective % (processes * factor):
        times = f" x {given} {factor}" if factor > 1 else ""
        raise ValueError(f"an effective batch of {effective} does not divide by {_gpus(processes)}{times}")
    return {given: factor, derived: effective // (processes * factor)}


def impossible(spec: Spec, config_of: ConfigOf | None) -> str | None:
    """Why some variant of this cell could never train."""
    for variant in spec.variants:
        if reason := _expert_parallel(spec, (spec.workload.args | variant.args).get("fast_moe"), config_of):
            return f"{reason} (variant {variant.name})" if "fast_moe" in variant.args else reason
    return None


def _expert_parallel(spec: Spec, setting: Any, config_of: ConfigOf | None) -> str | None:
    degree = setting[0] if isinstance(setting, list) and setting else setting
    if degree is None or isinstance(degree, bool):  # a boolean means a degree of 1
        return None
    if not (str(degree).isdecimal() and len(str(degree)) < 10 and int(degree) > 0):
        return f"fast_moe must be an expert-parallel degree such as 2 or [2], but it is {setting!r:.40}"
    degree = int(degree)
    if _processes(spec) % degree:
        return f"expert-parallel degree {degree} does not divide {_gpus(_processes(spec))}"
    if degree == 1:
        return None
    experts = _experts(spec.workload.model_settings)
    if experts is None and config_of and spec.workload.model:
        experts = _experts(config_of(spec.workload.model) or {})
    if experts and experts % degree:
        return f"expert-parallel degree {degree} does not divide the model's {experts} experts"
    return None


def _experts(config: Mapping[str, Any]) -> int | None:
    sections = [section for section in (config, config.get("text_config")) if isinstance(section, Mapping)]
    return next((section[key] for section in sections for key in _EXPERT_KEYS if type(section.get(key)) is int), None)


def _processes(spec: Spec) -> int:
    return max(1, spec.workload.gpus) * spec.workload.nodes


def _gpus(count: int) -> str:
    return f"{count} GPU{'s' * (count != 1)}"
