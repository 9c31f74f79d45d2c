"""The filter language: parsing, evaluating and comparing one filter at a time.

A filter's text goes through `lexer` and `parser` to the immutable tree of `syntax`. From that tree,
`evaluation` builds closures that test an event, `effort` bounds what a test can cost, and `regions`
works out the `ranges` of values in which matching events lie. Covering and overlap compare regions.
`filters` puts these together, and `values` defines the types and how they compare.
"""
