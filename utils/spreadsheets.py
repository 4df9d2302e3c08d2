"""Cells of the CSV files that users open in a spreadsheet."""


def escape_formula(cell: str) -> str:
    """So that a spreadsheet doesn't take it for a formula."""
    return f"'{cell}" if cell.startswith(tuple("=+-@\t\r")) else cell
