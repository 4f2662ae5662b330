"""Fills in the parts of docs/reference that the code knows. `make docs` runs it.

A page is written by hand, except for two kinds of place:

- the text between `<!-- generated: NAME -->` and `<!-- end -->`, which comes from `pages.PARTS`;
- a table cell that ends with `<!-- A_CONSTANT -->`, which shows that constant's value.
"""
