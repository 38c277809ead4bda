"""Stores a function's traced graph, so that later processes skip tracing. Requires TensorFlow."""

import contextlib
import copy
import functools
import hashlib
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import tensorflow as tf
from google.protobuf.message import DecodeError  # type: ignore[import-untyped]
from tensorflow.python.eager import context

from pointseg.models.ops.cache_directory import get_cache_directory
from pointseg.utils.errors import InputError
from pointseg.utils.system.files import open_atomic_path

_TRACED_PACKAGES = ("models", "training")


class CachedFunction:
    """Runs the `tf.function` `function`, whose result is a sequence of `result_count` tensors.

    Args:
        function: Its arguments are nested arrays or tensors.
        result_count: The length of its result.
        variables: Every `tf.Variable` that it uses, in a reproducible order.
        key: Everything else that its graph depends on, except for the source of `_TRACED_PACKAGES`.
    """

    def __init__(self, function: Callable[..., Any], result_count: int, variables: Sequence[Any], key: str) -> None:
        self._function = function
        self._result_names = [f"result_{index}:0" for index in range(result_count)]
        self._variables = variables
        self._key = key
        self._functions_by_signature: dict[str, Callable[..., Any]] = {}

    def __call__(self, *arguments: Any) -> Any:
        arguments = tf.nest.map_structure(tf.convert_to_tensor, arguments)
        signature = repr(tf.nest.map_structure(tf.TensorSpec.from_tensor, arguments))
        if signature not in self._functions_by_signature:
            self._functions_by_signature[signature] = self._load_or_trace(arguments, signature)
        return self._functions_by_signature[signature](*arguments)

    def _load_or_trace(self, arguments: Any, signature: str) -> Callable[..., Any]:
        directory = get_cache_directory()
        if directory is None or tf.config.functions_run_eagerly():
            return self._function
        layout = [(variable.shape, variable.dtype, variable.device) for variable in self._variables]
        digest = hashlib.sha256(repr((self._key, signature, layout, _hash_source())).encode()).hexdigest()
        path = directory / f"graph_{digest}.pb"
        graph = _read_graph(path)
        if graph is None:
            graph = self._trace(arguments)
            _name_functions_by_content(graph)
            with contextlib.suppress(InputError, OSError), open_atomic_path(path) as temporary_path:
                temporary_path.write_bytes(graph.SerializeToString())
        for definition in graph.library.function:  # Importing a graph does not register its functions.
            if not context.context().has_function(definition.signature.name):
                context.context().add_function_def(definition)
        return tf.function(functools.partial(self._call_graph, graph), autograph=False)  # type: ignore[no-any-return]

    def _trace(self, arguments: Any) -> Any:
        """Returns a graph of one call, whose placeholders are named by their index in the arguments and variables."""

        def call_function(*values: Any) -> None:
            results = self._function(*tf.nest.pack_sequence_as(arguments, values))
            for name, result in zip(self._result_names, results, strict=True):
                tf.identity(result, name.removesuffix(":0"))

        tensors = tf.nest.flatten(arguments)
        traced = tf.function(call_function, autograph=False).get_concrete_function(*tensors)
        variable_indices = {id(variable.handle): index for index, variable in enumerate(self._variables, len(tensors))}
        indices = [*range(len(tensors)), *(variable_indices[id(handle)] for handle in traced.captured_inputs)]
        new_names = {tensor.op.name: f"input_{index}" for tensor, index in zip(traced.inputs, indices, strict=True)}
        graph = traced.graph.as_graph_def()
        for node in graph.node:
            node.name = new_names.get(node.name, node.name)
            node.input[:] = [new_names.get(name, name) for name in node.input]
        return graph

    def _call_graph(self, graph: Any, *arguments: Any) -> Any:
        values = [*tf.nest.flatten(arguments), *(variable.handle for variable in self._variables)]
        placeholders = [node.name for node in graph.node if node.op == "Placeholder"]
        inputs = {name: tf.convert_to_tensor(values[int(name.removeprefix("input_"))]) for name in placeholders}
        return tf.graph_util.import_graph_def(graph, inputs, self._result_names)


def _name_functions_by_content(graph: Any) -> None:
    """Renames the functions in the `GraphDef` `graph` in place.

    TensorFlow numbers them in each process, so stored names would collide with later ones. XLA finds compiled code
    by name, so it now also reuses a function's code in other graphs.
    """
    definitions = {definition.signature.name: definition for definition in graph.library.function}

    def rename_calls(nodes: Any) -> None:
        for node in nodes:
            if node.op in definitions:
                node.op = rename_function(node.op)
            for value in node.attr.values():
                for reference in (value.func, *value.list.func):
                    if reference.name in definitions:
                        reference.name = rename_function(reference.name)

    @functools.cache
    def rename_function(name: str) -> str:
        definition = definitions[name]
        rename_calls(definition.node_def)
        definition.signature.name = ""
        digest = hashlib.sha256(definition.SerializeToString(deterministic=True)).hexdigest()
        definition.signature.name = new_name = f"function_{digest[:32]}"
        return new_name

    rename_calls(graph.node)
    renamed = {rename_function(name): copy.deepcopy(definition) for name, definition in definitions.items()}
    graph.ClearField("library")
    graph.library.function.extend(renamed.values())


def _read_graph(path: Path) -> Any:
    """Returns the `GraphDef` at `path`, or None if it is missing or damaged."""
    with contextlib.suppress(OSError, DecodeError):
        graph = tf.compat.v1.GraphDef.FromString(path.read_bytes())
        if graph.HasField("versions"):  # The last field, which a truncated file lacks.
            return graph
    return None


@functools.cache
def _hash_source() -> str:
    root = Path(__file__).parents[2]
    paths = sorted(path for package in _TRACED_PACKAGES for path in (root / package).rglob("*.py"))
    return hashlib.sha256(b"".join(map(Path.read_bytes, paths))).hexdigest()
