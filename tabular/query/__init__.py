"""SQL: from text, through sqlglot's tree, to the same plan that frames build."""
