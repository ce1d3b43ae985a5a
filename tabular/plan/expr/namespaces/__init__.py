"""The methods under `Expr.str`, `.dt`, `.list`, `.struct`, `.tensor` and `.name`."""
