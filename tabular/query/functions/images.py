"""The methods of `Expr.image` and `Expr.bin`, as `image_<method>` and `bin_<method>`."""

from tabular.plan.expr.namespaces.bin_namespace import BinaryNamespace
from tabular.plan.expr.namespaces.image_namespace import ImageNamespace
from tabular.query.functions.registry import scalar
from tabular.query.functions.tensor import entry_of

for _prefix, _namespace in ("image", ImageNamespace), ("bin", BinaryNamespace):
    for _name, _method in vars(_namespace).items():
        if not _name.startswith("_"):
            scalar(f"{_prefix}_{_name}")(entry_of(_method, _namespace, _prefix))
