"""How tables write their cells as text. The patterns mean the same to Python and to Arrow."""

MISSING = ("", "na", "n/a", "#n/a", "<na>", "nan", "nat", "null", "none", "\\n", "-")
"""In lower case, as pandas, R, spreadsheets and databases write it."""
TRUTH = r"(?i:true|false)"
INTEGER = r"(?:0|-?[1-9][0-9]*)"
"""With a zero or a plus in front it is a code, such as a postcode or a telephone number."""
NUMBER = r"-?(?:(?:0|[1-9][0-9]*)(?:\.[0-9]+)?|\.[0-9]+)(?:[eE][-+]?[0-9]{1,3})?"
