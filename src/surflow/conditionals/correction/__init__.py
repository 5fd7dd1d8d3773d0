"""What series and maps share: networks that correct a Gaussian answer for one cell.

- `features` turns one column's values into a few numbers each, on which a Gaussian can work.
- `networks` turn that Gaussian's mean and spread into the column's own `Conditional`.
"""
