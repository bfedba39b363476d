"""Rewriting idioms that Numba refuses into ones that mean the same, as a file is loaded."""

import ast
from typing import Any

_JOINERS = {"stack", "concatenate", "hstack", "vstack", "dstack", "column_stack"}
_HAS_EFFECTS = ast.Call, ast.NamedExpr, ast.Starred
_CONSUMERS = {"sum", "min", "max", "list", "sorted"}


def for_numba(module: ast.Module) -> None:
    """Rewrite a file's functions in place."""
    body, shadowed = list[ast.stmt](), _bound_in(module)
    for statement in module.body:
        rewriter = _Rewriter(shadowed, len(body))
        statement = rewriter.visit(statement)
        body += [*rewriter.lifted, statement]
    module.body = body
    ast.fix_missing_locations(module)


def _bound_in(node: ast.AST) -> set[str]:
    names = set()
    for one in ast.walk(node):
        match one:
            case ast.Name(name, ast.Store()) | ast.arg(name) | ast.FunctionDef(name):
                names.add(name)
            case ast.alias(name, other):
                names.add(other or name)
    return names


def _loaded_in(node: ast.AST) -> set[str]:
    return {one.id for one in ast.walk(node) if isinstance(one, ast.Name)}


def _placed(source: str, at: ast.AST) -> Any:
    """A statement that an error places on the line of `at`."""
    for node in ast.walk(statement := ast.parse(source).body[0]):
        ast.copy_location(node, at)
    return statement


class _Rewriter(ast.NodeTransformer):
    def __init__(self, shadowed: set[str], number: int) -> None:
        self._shadowed, self._number, self._locals = shadowed, number, set[str]()
        self.lifted: list[ast.stmt] = []
        """New functions, which go before the statement that is rewritten."""

    def visit_ClassDef(self, node: ast.ClassDef) -> ast.AST:
        return node

    def visit_Lambda(self, node: ast.Lambda) -> ast.AST:
        self._locals |= _bound_in(node)
        return self.generic_visit(node)

    def visit_FunctionDef(self, node: ast.FunctionDef) -> ast.AST:
        self._locals |= _bound_in(node) - {node.name}
        _type_empty_returns(node)
        return self.generic_visit(node)

    def visit_Call(self, node: ast.Call) -> ast.AST:
        self.generic_visit(node)
        match node.func, node.args:
            case ast.Attribute(ast.Name("np" | "numpy"), name), [ast.List(items), *_] if (
                name in _JOINERS
            ):
                node.args[0] = ast.copy_location(ast.Tuple(items, ast.Load()), node)
            case ast.Name(name), [ast.GeneratorExp() as items] if (
                self._locals and name not in self._shadowed
            ):
                if name in ("any", "all") and _can_move(items):
                    return self._as_loops(name, items)
                if name in _CONSUMERS:
                    node.args[0] = ast.copy_location(
                        ast.ListComp(items.elt, items.generators), node
                    )
        return node

    def visit_Compare(self, node: ast.Compare) -> ast.AST:
        """`x in (a, b)` becomes comparisons, since a and b may be numbers of different types."""
        self.generic_visit(node)
        match node.ops, node.comparators:
            case [ast.In() | ast.NotIn() as test], [ast.Tuple(items) | ast.List(items)] if items[
                1:
            ]:
                if self._locals and not any(
                    isinstance(one, _HAS_EFFECTS) for one in ast.walk(node)
                ):
                    found = ast.BoolOp(
                        ast.Or(), [ast.Compare(node.left, [ast.Eq()], [one]) for one in items]
                    )
                    absent = ast.UnaryOp(ast.Not(), found)
                    either = (
                        absent if isinstance(test, ast.NotIn) else ast.UnaryOp(ast.Not(), absent)
                    )
                    return ast.copy_location(either, node)
        return node

    def _as_loops(self, name: str, items: ast.GeneratorExp) -> ast.AST:
        """A call of a new function, which stops at the first item that decides `any` or `all`."""
        free = sorted(_loaded_in(items) & self._locals - _bound_in(items))
        call = f"_{name}_{self._number}_{len(self.lifted)}({', '.join(free)})"
        function = _placed(f"def {call}: return {name == 'all'}", items)
        test = items.elt if name == "any" else ast.UnaryOp(ast.Not(), items.elt)
        inner: ast.stmt = ast.If(test, [_placed(f"return {name == 'any'}", items)], [])
        for loop in reversed(items.generators):
            for condition in reversed(loop.ifs):
                inner = ast.If(condition, [ast.copy_location(inner, items)], [])
            inner = ast.For(loop.target, loop.iter, [ast.copy_location(inner, items)], [])
        function.body.insert(0, ast.copy_location(inner, items))
        self.lifted.append(function)
        return _placed(call, items).value


def _can_move(items: ast.GeneratorExp) -> bool:
    """Whether its names would mean the same in a function of its own."""
    assigns = any(isinstance(node, ast.NamedExpr) for node in ast.walk(items))
    return not (assigns or _bound_in(items) & _loaded_in(items.generators[0].iter))


def _type_empty_returns(function: ast.FunctionDef) -> None:
    """Give `return []` the type of the list that the function goes on to fill and to return."""
    match function.body[-1]:
        case ast.Return(ast.Name(name)):
            places = [
                at for at, one in enumerate(function.body) if ast.unparse(one) == f"{name} = []"
            ]
        case _:
            return
    earlier = [function.args, *function.body[: places[0]]] if places else []
    if not places or any(name in _loaded_in(one) | _bound_in(one) for one in earlier):
        return
    empties = [
        node
        for node in ast.walk(function)
        if isinstance(node, ast.Return) and ast.unparse(node) == "return []"
    ]
    if empties and not any(
        isinstance(node, ast.FunctionDef) for one in function.body for node in ast.walk(one)
    ):
        function.body.insert(bool(ast.get_docstring(function)), function.body.pop(places[0]))
        for node in empties:
            is_early = node.lineno < function.body[bool(ast.get_docstring(function))].lineno
            node.value = _placed(name if is_early else f"{name}[:0]", node).value
