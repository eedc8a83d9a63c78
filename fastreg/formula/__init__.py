"""R formulas: text to tree, tree to terms, terms to columns."""
